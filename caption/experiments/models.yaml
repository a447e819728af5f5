# Every model of the two papers with its defaults, for six epochs, on all the features of any store.
settings: {epochs: 6}
baseline: attentional-fusion
experiments:
  seq2seq: {model: seq2seq}
  temporal-attention: {model: temporal-attention}
  naive-fusion: {model: naive-fusion}
  attentional-fusion: {model: attentional-fusion}
  s2vt: {model: s2vt}
  fta-fwa: {model: fta-fwa}
