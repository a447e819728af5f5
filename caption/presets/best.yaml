# For the modern pipeline. docs/better-captions.md shows what each part adds.
model: attentional-fusion
projection: 256
hidden: 256
attention: 128
absent: mask
retrieval: {siglip: 0.7, xclip: 0.3}
search: {consensus: 300}
