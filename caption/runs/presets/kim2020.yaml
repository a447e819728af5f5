# Kim et al. (2020), sections II-D and III-A. Name the 300-value GloVe file with --glove.
model: fta-fwa
steps: 32
max_rows: 32
projection: 512
hidden: 512
embedding: 300
max_words: 30
min_count: 21
normalize: none
dropout: 0
optimizer: adam
learning_rate: 1.0e-3
final_learning_rate: 1.0e-5
variance_weight: 0.01
norm_weight: 0.001
batch_size: 256
epochs: 100
patience: null
search: {beam: 1, max_words: 30}
