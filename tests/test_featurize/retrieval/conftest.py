from test_featurize.files.fixtures import impatient, own_cache, server  # noqa: F401
