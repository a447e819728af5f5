# hori2017 with the other optimiser that the paper tried.
model: attentional-fusion
normalize: sound
max_rows: null
dropout: 0
optimizer: adadelta
l2: 1.0e-5
epochs: 30
patience: 5
search: {beam: 5, length_penalty: 0}
