# Kim et al., table I. The store is VATEX, with its I3D features under the name i3d.
settings: {preset: kim2020, features: [i3d]}
split: val
single_reference: true
baseline: S2VT
experiments:
  SA: {model: temporal-attention, variance_weight: 0}
  S2VT: {model: s2vt, variance_weight: 0}
  FTA-FWA: {}
  FTA-FWA without L_var: {variance_weight: 0}
  FTA-FWA without FTA: {fta: false}
  FTA-FWA without FWA: {fwa: false}
