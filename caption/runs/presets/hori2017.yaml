# Hori et al. (2017), section 4.4. The paper gives no rate, L2 strength, batch size, beam or word threshold.
model: attentional-fusion
projection: 512
hidden: 512
embedding: 256
normalize: sound
absent: zeros
max_rows: null
dropout: 0
optimizer: rmsprop
l2: 1.0e-5
epochs: 30
patience: 5
search: {beam: 5, length_penalty: 0}
