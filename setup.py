"""Find the packages. pyproject.toml holds all else, but cannot both search for packages and rename two folders."""

from setuptools import find_namespace_packages, setup

code = find_namespace_packages(include=["featurize", "featurize.*", "caption", "caption.*"])
setup(packages=[*code, "featurize_manifests", "featurize_pipelines"])
