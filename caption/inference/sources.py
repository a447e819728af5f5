"""Tell what a name stands for: a run or a pretrained model, in a folder or on the Hugging Face Hub."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from caption.runs.hub_names import as_hub_name
from featurize import InputError
from featurize.files.documents import PathLike
from featurize.files.hub_models import files_from_hub
from featurize.redaction import without_secrets

RUN_DESCRIPTION = "run.json"
# All that writing captions needs. Nothing else is fetched, and none of these can hold code.
RUN_FILES = ("weights.safetensors", "captions.json", "retrieval.safetensors")
MODEL_CONFIG = "config.json"


@dataclass(frozen=True)
class PretrainedSource:
    """A pretrained model, as the settings by which the extractor `captioner` finds it. Without any, its default."""

    model: str | None = None
    revision: str | None = None
    weights: str | None = None


def locate(name: PathLike) -> Path | PretrainedSource:
    """The folder of a run, which is downloaded if need be, or else the pretrained model of this name.

    `OWNER/NAME` is looked for on the Hub unless a folder `OWNER` is here. Raises InputError if the Hub fails.
    """
    if "://" in str(name):
        raise InputError(
            f"{without_secrets(str(name))} is a URL. Name a folder, or OWNER/NAME on the Hugging Face Hub."
        )
    path = Path(name)
    on_hub = as_hub_name(name) if isinstance(name, str) else None
    if on_hub is None:
        is_model = (path / MODEL_CONFIG).is_file() and not (path / RUN_DESCRIPTION).exists()
        return PretrainedSource(weights=str(path.absolute())) if is_model else path
    repository, revision = on_hub
    try:
        folder = files_from_hub(repository, revision, RUN_DESCRIPTION, RUN_FILES)
    except InputError as error:
        raise InputError(
            f"{name} is not a run or a model: there is no such folder, and the Hugging Face Hub does not give it."
            f" {error} Check the name, the network, and $HF_TOKEN for a private or gated repository."
        ) from error
    return folder or PretrainedSource(repository, revision)


def run_folders(sources: Iterable[Path | PretrainedSource]) -> list[Path]:
    """Raises InputError for a pretrained model among them."""
    folders = []
    for source in sources:
        if isinstance(source, PretrainedSource):
            name = source.weights or source.model
            raise InputError(f"{name} is not a run. Use a pretrained model by itself: caption describe --model {name}")
        folders.append(source)
    return folders
