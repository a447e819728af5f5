title: MSVD, also called YouTube2Text (Chen and Dolan, 2011)
aliases: [youtube2text]
# The first of these forms that is found is read.
annotations:
  - ["sents_*.txt"]
  - [AllVideoDescriptions.txt]
  - ["*corpus*.csv"]
  - ["*_label.json"]
companions: [youtube_mapping.txt]
expected: {train: 1200, val: 100, test: 670}
# The standard split cuts the ids, sorted by character code, before these two.
split_starts: {val: bQJQGoJF7_k_162_169, test: eyhzdC936uk_15_27}
