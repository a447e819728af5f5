"""Turn what the user names (files, folders, a manifest, a dataset) into clips."""
