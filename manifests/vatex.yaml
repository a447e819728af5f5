title: VATEX, English and Chinese captions (Wang et al., 2019)
languages: [en, zh]
annotations:
  - ["vatex_training*.json", "vatex_validation*.json", "vatex_public_test*.json"]
expected: {train: 25991, val: 3000, test: 6000}
split_files: {"*train*": train, "*val*": val, "*test*": test}
