title: ActivityNet Captions (Krishna et al., 2017)
# val_2.json describes the videos of val_1.json a second time. It is read only when --annotations names it.
annotations:
  - [train.json, val_1.json]
expected: {train: 37421, val: 17505}
split_files: {"*train*": train, "*val*": val}
