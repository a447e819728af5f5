# The public Python names, in the order of docs/api.md. A class lists its public members.
Clips:
  featurize.Clip:
  featurize.find_clips:
  featurize.find_shots:
  featurize.read_manifest:
  featurize.write_manifest:
  featurize.read_references:
Extraction:
  featurize.extract:
  featurize.Summary:
  featurize.Featurizer: [__call__]
  featurize.load_pipeline:
  featurize.fetch:
  featurize.doctor:
Reading a store:
  featurize.open_store:
  featurize.Store: [features, ids, has, read, read_span, join, clips, recipe, row_type, dataset]
  featurize.Features:
  featurize.JoinedFeatures:
  featurize.Recipe:
  featurize.inspect:
  featurize.write_report:
Changing a store:
  featurize.copy:
  featurize.remove:
  featurize.Removal:
  featurize.verify:
  featurize.pack:
  featurize.PackSummary:
  featurize.import_features:
  featurize.export:
Search:
  featurize.search:
  featurize.Searcher: [search, search_each, like]
  featurize.Hit:
  featurize.Reason:
  featurize.embed:
  featurize.write_search_page:
  featurize.serve:
  featurize.find_duplicates:
  featurize.DuplicateGroup:
Training sets:
  featurize.select:
  featurize.cut:
  featurize.CutSummary:
Your own extractor:
  featurize.Extractor: [needs, also_reads, brings, columns, width, row_type, load, finish_clip]
  featurize.Frames:
  featurize.View:
  featurize.Sound:
  featurize.EachRow:
  featurize.AllRows:
  featurize.ArrayRow:
  featurize.TextRow:
  featurize.Runtime:
  featurize.Added:
  featurize.Column:
  featurize.Defect:
Writing captions:
  caption.describe:
  caption.load:
  caption.Describer: [caption, videos, decode]
  caption.PretrainedDescriber: [caption, videos]
  caption.Caption:
  caption.to_json:
  caption.to_subtitles:
Training and scoring:
  caption.train:
  caption.run_experiments:
  caption.evaluate:
  caption.compare:
  caption.Comparison:
  caption.tokenize:
  caption.explain:
  caption.write_report:
Errors:
  featurize.Error:
  featurize.InputError:
  featurize.ClipError:
  featurize.DamagedError:
  featurize.StorageError:
