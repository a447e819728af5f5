"""The dataset descriptors, installed as the data package `featurize_manifests`."""
