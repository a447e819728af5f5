"""What is installed: pipelines, extractors and datasets, each with a line about it."""

from typing import TypedDict

from featurize import pipeline
from featurize.errors import InputError
from featurize.extractors import extractor_class, registered
from featurize.files.documents import read_yaml
from featurize.inputs import datasets


class Catalogue(TypedDict):
    """For each kind of thing, a line about each by its name."""

    pipelines: dict[str, str]
    extractors: dict[str, str]
    datasets: dict[str, str]


def _describe_extractor(name: str) -> str:
    """The first line of its docstring, or why it cannot be loaded."""
    try:
        docstring = extractor_class(name).__doc__ or ""
    except InputError as error:
        return str(error)
    return docstring.strip().partition("\n")[0].rstrip(".")


def catalogue() -> Catalogue:
    """The built-in pipelines and datasets, and the extractors of this and of other installed packages."""
    pipeline_files = sorted(pipeline.FOLDER.glob("*.yaml"), key=lambda path: path.stem)
    return {
        "pipelines": {path.stem: read_yaml(path)["description"] for path in pipeline_files},
        "extractors": {name: _describe_extractor(name) for name in sorted(registered())},
        "datasets": {name: descriptor.title for name, descriptor in datasets.descriptors().items()},
    }
