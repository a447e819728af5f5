# What each method adds, on a third of the training and validation clips. Add `folds: 3` to use them all.
# The store has the modern pipeline's siglip and xclip.
settings:
  features: [siglip, xclip]
  fold: [0, 3]
  projection: 256
  hidden: 256
  attention: 128
  absent: mask
  epochs: 5
  select: last
  patience: null
  learning_rate: 0.002
  final_learning_rate: 0.0005
experiments:
  base, beam 3: {}
  length penalty 0: {search: {length_penalty: 0}}
  no repeated pairs: {search: {no_repeat: 2}}
  consensus: {search: {consensus: 200}}
  retrieval as a modality: {retrieval: &spaces {siglip: 0.7, xclip: 0.3}}
  retrieval, consensus: {retrieval: *spaces, search: {consensus: 200, retrieved_share: 0}}
  retrieval, consensus with its captions: &best {retrieval: *spaces, search: {consensus: 200}}
  label smoothing 0.1: {label_smoothing: 0.1}
  frame and modality dropout: {frame_dropout: 0.3, modality_dropout: 0.2}
  weight averaging: {averaging: 0.995}
  self-critical: {self_critical_epochs: 8, self_critical_rate: 0.0002}
  transformer: {model: transformer}
  ensemble of 2: {ensemble: 2}
  best, no repeated pairs: {<<: *best, search: {consensus: 200, no_repeat: 2}}
  best, transformer: {<<: *best, model: transformer}
  best, self-critical: {<<: *best, self_critical_epochs: 8, self_critical_rate: 0.0002}
