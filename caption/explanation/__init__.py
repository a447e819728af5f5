"""Show which moments and modalities each word of a caption draws on."""
