"""The built-in pipelines, installed as the data package `featurize_pipelines`."""
