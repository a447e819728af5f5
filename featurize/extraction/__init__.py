"""An extraction run: plan what is missing, hand it to workers, and sum up."""
