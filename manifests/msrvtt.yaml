title: MSR-VTT (Xu et al., 2016)
# The first of these forms that is found is read. The 7k list comes before the 9k one, which holds 1,990 clips of the
# official test set.
annotations:
  - ["*videodatainfo*.json"]
  - [MSRVTT_data.json]
  - [MSR_VTT.json]
  - ["*train*7k.json", "*test*1k*.json", "test_jsfusion.json"]
  - ["*train*9k.json", "*test*1k*.json", "test_jsfusion.json"]
without_splits: [MSR_VTT.json]
split_lists:
  - [train_list_full.txt, val_list_full.txt, test_list_full.txt]
  - [train_list_jsfusion.txt, val_list_jsfusion.txt]
  - [train_list_miech.txt, test_list_miech.txt]
# Despite its name, val_list_jsfusion.txt is the 1k-A test list.
split_files: {"val_list_jsfusion*": test, "*test*": test, "*train*": train, "*val_*": val, "*val.*": val}
expected: {train: 6513, val: 497, test: 2990}
expected_in:
  "*train*7k*": 7010
  "*train*9k*": 9000
  "train_list_jsfusion*": 9000
  "val_list_jsfusion*": 1000
  "*test*1k*": 1000
  "*test*jsfusion*": 1000
  "*jsfusion*test*": 1000
  "train_list_miech*": 6656
  "test_list_miech*": 1000
