# Kim's ablations at a size that suits some hundred clips and a CPU. The store has i3d.
settings:
  model: fta-fwa
  features: [i3d]
  variance_weight: 0.01
  norm_weight: 0.001
  projection: 256
  hidden: 256
  attention: 128
  epochs: 5
  learning_rate: 0.002
  final_learning_rate: 0.0005
seeds: [0, 1]
baseline: FTA-FWA
experiments:
  SA: {model: temporal-attention, variance_weight: 0, norm_weight: 0}
  S2VT: {model: s2vt, variance_weight: 0}
  FTA-FWA: {}
  FTA-FWA without L_var: {variance_weight: 0}
  FTA-FWA without FTA: {fta: false}
  FTA-FWA without FWA: {fwa: false}
