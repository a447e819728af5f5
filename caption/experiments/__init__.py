"""Train and compare lists of runs. The YAML files here are the built-in lists."""
