# A small model for a small world.
projection: 128
hidden: 128
attention: 128
embedding: 32
batch_size: 8
dropout: 0.2
learning_rate: 0.003
final_learning_rate: 0.0005
epochs: 30
patience: null
