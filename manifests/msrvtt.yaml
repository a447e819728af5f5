title: MSR-VTT (Xu et al., 2016)
annotations:
  - ["*videodatainfo*.json"]
  - [MSRVTT_data.json, MSR_VTT.json]
expected: {train: 6513, val: 497, test: 2990}
