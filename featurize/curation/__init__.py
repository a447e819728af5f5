"""From a store of scores to a training set: `select` chooses clips, and `cut` writes them as files."""
