"""What is installed: pipelines, extractors and datasets, each with a line about it."""

from featurize import pipeline
from featurize.errors import InputError
from featurize.extractors import extractor_class, registered
from featurize.files.documents import read_yaml
from featurize.inputs import datasets


def _about(extractor: str) -> str:
    try:
        return (extractor_class(extractor).__doc__ or "").strip().partition("\n")[0].rstrip(".")
    except InputError as error:
        return str(error)


def catalogue() -> dict[str, dict[str, str]]:
    return {
        "pipelines": dict(
            sorted((path.stem, read_yaml(path)["description"]) for path in pipeline.FOLDER.glob("*.yaml"))
        ),
        "extractors": {name: _about(name) for name in sorted(registered())},
        "datasets": {name: descriptor.title for name, descriptor in datasets.descriptors().items()},
    }
