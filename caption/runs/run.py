"""A run: a trained model with all that it needs, and the folder that holds it."""

import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from caption.models import model_class
from caption.models.base import Captioner
from caption.models.layers.inputs import Modality
from caption.runs.data import ClipFeatures
from caption.runs.retrieval import RETRIEVED, Retriever
from caption.runs.settings import TrainSettings
from caption.runs.tensors import load_tensors
from caption.text.metrics.pairwise_cider import Utility
from caption.text.tokens import tokenize
from caption.text.vocabulary import Vocabulary
from featurize import DamagedError, InputError, Recipe, Store
from featurize.files.documents import PathLike, check, read_json, read_text, write_file

FORMAT = 1
DESCRIPTION, WEIGHTS = "run.json", "weights.safetensors"
CAPTIONS, RETRIEVAL = "captions.json", "retrieval.safetensors"
LOG, STATE = "log.jsonl", "state.safetensors"


@dataclass
class Run:
    folder: Path
    settings: TrainSettings
    vocabulary: Vocabulary
    modalities: list[Modality]
    recipes: dict[str, Recipe]
    data: str  # a digest of the training and validation clips, which resuming must not change
    held_out: list[str]  # the validation clips, where they are not the store's own

    @cached_property
    def model(self) -> Captioner:
        return model_class(self.settings.model)(self.modalities, len(self.vocabulary), self.settings)

    @cached_property
    def captions(self) -> dict[str, list[str]]:
        """The training set's."""
        return dict(read_json(self.folder / CAPTIONS))

    @cached_property
    def utility(self) -> Utility:
        return Utility([list(map(tokenize, texts)) for texts in self.captions.values()])

    @cached_property
    def retriever(self) -> Retriever | None:
        if not self.settings.retrieval:
            return None
        arrays = {key: value.numpy() for key, value in load_tensors(self.folder / RETRIEVAL)[0].items()}
        return Retriever(self.captions, arrays, self.settings.retrieval)

    @property
    def device(self) -> torch.device:
        return self.model.output.weight.device

    @property
    def mixed_precision(self) -> bool:
        return self.device.type == "cuda" and self.settings.mixed_precision

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.float16, enabled=self.mixed_precision)

    def log(self) -> list[dict[str, Any]]:
        return list(map(json.loads, read_text(self.folder / LOG).splitlines())) if (self.folder / LOG).exists() else []

    def inputs(self, clip_id: str | None, features: ClipFeatures) -> ClipFeatures:
        """What the model is given for a clip: its thinned features, and the captions that they retrieve."""
        thinned = {name: features[name].thinned(self.settings.max_rows) for name in self.recipes}
        if self.retriever and self.settings.retrieved_rows:
            thinned[RETRIEVED] = self.retriever.modality(clip_id, thinned, self.settings.retrieved_rows)
        return thinned

    def read(self, store: Store, clip_id: str) -> ClipFeatures:
        return self.inputs(clip_id, {name: store.read(name, clip_id, self.settings.max_rows) for name in self.recipes})

    def check_store(self, store: Store) -> None:
        for name, recipe in self.recipes.items():
            if (theirs := store.recipe(name)) != recipe:
                raise InputError(
                    f"{name} in {store.location} was made by another recipe than {self.folder} was trained on"
                    f" ({theirs.difference(recipe)})."
                    f" Extract with the same pipeline, or caption the videos with --video."
                )

    def save_description(self) -> None:
        description = {
            "format": FORMAT,
            "settings": self.settings.model_dump(mode="json"),
            "modalities": list(map(dataclasses.asdict, self.modalities)),
            "recipes": {name: dataclasses.asdict(recipe) for name, recipe in self.recipes.items()},
            "data": self.data,
            "held_out": self.held_out,
            "vocabulary": self.vocabulary.words,
        }
        write_file(self.folder / DESCRIPTION, json.dumps(description, indent=1))


def read_run(folder: PathLike) -> Run:
    """Its description alone; the model has no trained weights yet."""
    path = Path(folder) / DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run: it has no {DESCRIPTION}. Name the folder that `caption train --out` made."
        )
    found = read_json(path)
    try:
        if found["format"] > FORMAT:
            raise InputError(f"{path} has run format {found['format']}, from a newer release. Upgrade to read it.")
        return Run(
            Path(folder),
            check(TrainSettings, found["settings"], path),
            Vocabulary(found["vocabulary"]),
            [Modality(**modality) for modality in found["modalities"]],
            {name: Recipe(**recipe) for name, recipe in found["recipes"].items()},
            found["data"],
            found["held_out"],
        )
    except (KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged ({error!r}). Restore it from a copy, or train again.") from error


def load_run(folder: PathLike, device: str) -> Run:
    run = read_run(folder)
    if not (run.folder / WEIGHTS).is_file():
        raise InputError(
            f"{folder} has no {WEIGHTS}: it has not finished an epoch. Run `caption train` again to go on."
        )
    try:
        run.model.load_state_dict(load_tensors(run.folder / WEIGHTS)[0])
    except RuntimeError as error:
        raise DamagedError(f"{run.folder / WEIGHTS} does not fit the model that {DESCRIPTION} describes.") from error
    run.model.to(device).eval()
    return run
