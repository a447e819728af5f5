"""The places that hold a store's bytes: a folder, a packed file, or S3."""
