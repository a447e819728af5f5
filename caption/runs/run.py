"""A run: a trained model with all that it needs, and the folder that holds it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from caption.models import model_class
from caption.models.base import Blueprint, CaptionModel
from caption.models.layers.inputs import Modality
from caption.models.retrieval import RETRIEVED, Retriever
from caption.runs.batching import ClipFeatures
from caption.runs.clips import KeptRows
from caption.runs.local_paths import check_weights_are_known, shareable, shareable_recipe, with_local_paths
from caption.runs.samples import Sample, evidence_against, is_in_doubt
from caption.runs.settings import RunSettings, check_settings
from caption.runs.tensors import Tensors, load_tensors, stored_digest
from caption.text.metrics.pairwise_cider import PairwiseCider
from caption.text.tokens import Tokenizer
from caption.text.vocabulary import Vocabulary
from featurize import DamagedError, InputError, Recipe, Store
from featurize.engines.precision import true_float32
from featurize.files.atomic import write_file
from featurize.files.cache import key_of
from featurize.files.documents import PathLike, read_json

FORMAT = 2  # which names its tokenizer; a reader of format 1 would take the English rules for every script
DESCRIPTION = "run.json"
WEIGHTS = "weights.safetensors"
CAPTIONS = "captions.json"
RETRIEVAL = "retrieval.safetensors"
STATE = "state.safetensors"
MAX_FEATURE_VALUE = 1e18  # float32 can still hold its square


class NotFiniteError(InputError):
    """A clip's features, or a model's arithmetic on them, hold NaN or overflow."""


@dataclass(frozen=True)
class ImportSample:
    """The digest of one training clip's values, all that a run without `samples` knows of an imported feature."""

    clip: str
    sha256: str


@dataclass
class Run:
    """The fields are those of `run.json`. The properties load the folder's other files when they are first used.

    `moved_weights` is not saved. It says by feature where a network's weights are now.
    """

    folder: Path
    settings: RunSettings
    tokenizer: Tokenizer
    words: list[str]  # of the vocabulary; none for a model that brings its own
    modalities: list[Modality]
    recipes: dict[str, Recipe]
    # Of the training and validation clips, which must not change while a run goes on:
    captions_digest: str
    feature_digests: dict[str, str]  # absent from a run that an early release began
    held_out: list[str]  # the validation clips, where they are not the store's own
    samples: dict[str, Sample]  # by feature, where its recipe does not say all
    import_samples: dict[str, ImportSample] = field(default_factory=dict)  # what earlier releases kept instead
    moved_weights: Mapping[str, PathLike] = field(default_factory=dict)

    @cached_property
    def model(self) -> CaptionModel:
        """Untrained, until `load_run` or training gives it other weights."""
        blueprint = Blueprint(self.settings, self.modalities, self.tokenizer, self.words, self._recipe_here)
        return model_class(self.settings.model).build(blueprint)

    def _recipe_here(self, feature: str) -> Recipe:
        recipe = self.recipes[feature]
        check_weights_are_known({feature: recipe}, self.moved_weights)
        if feature not in self.moved_weights:
            return recipe
        return dataclasses.replace(recipe, notes=recipe.notes | {"weights": os.fspath(self.moved_weights[feature])})

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    @cached_property
    def digest(self) -> str:
        """Identifies the trained weights and their data. Raises InputError if the run has kept no weights yet."""
        return key_of(stored_digest(_weights_path(self)), self.captions_digest, self.settings.max_rows)

    @cached_property
    def training_captions(self) -> dict[str, list[str]]:
        return dict(read_json(self.folder / CAPTIONS))

    @cached_property
    def training_sentences(self) -> frozenset[tuple[str, ...]]:
        """The words of each distinct training caption."""
        texts = [text for texts in self.training_captions.values() for text in texts]
        return frozenset(map(tuple, self.tokenizer.split_each(texts)))

    @cached_property
    def pairwise_cider(self) -> PairwiseCider:
        return PairwiseCider([self.tokenizer.split_each(texts) for texts in self.training_captions.values()])

    @cached_property
    def spelt_cider(self) -> PairwiseCider:
        """`pairwise_cider` for sentences that are spelt in the vocabulary's own units."""
        groups = (self.tokenizer.split_each(texts) for texts in self.training_captions.values())
        return PairwiseCider([[self.vocabulary.spell(tokens) for tokens in group] for group in groups])

    @cached_property
    def retriever(self) -> Retriever | None:
        if not self.settings.retrieval:
            return None
        tensors, _ = load_tensors(self.folder / RETRIEVAL)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return Retriever(self.training_captions, arrays, self.settings.retrieval)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def mixed_precision(self) -> bool:
        return self.device.type == "cuda" and self.settings.mixed_precision

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """For a forward pass: 16 bits with mixed precision on a card, and otherwise float32 that is not rounded."""
        if self.mixed_precision:
            with torch.autocast(self.device.type, self.model.narrow_type()):
                yield
        else:
            with true_float32():
                yield

    def inputs(self, features: ClipFeatures, where: str, clip_id: str | None = None) -> ClipFeatures:
        """What the model is given for a clip: its thinned features, and the captions that they retrieve.

        Raises NotFiniteError, which starts with `where`.
        """
        inputs = {name: features[name].thinned(self.settings.max_rows) for name in self.recipes}
        for name, feature in inputs.items():
            check_values(feature.values, name, where)
        if self.retriever and self.settings.retrieved_rows:
            inputs[RETRIEVED] = self.model.retrieved_rows(self.retriever, clip_id, inputs, self.settings.retrieved_rows)
        return inputs

    def read_inputs(self, rows: KeptRows, clip_id: str) -> ClipFeatures:
        """`inputs` for a clip of a store."""
        features = {name: rows.read(name, clip_id, self.settings.max_rows) for name in self.recipes}
        return self.inputs(features, f"{rows.store.location}, clip {clip_id!r}", clip_id)

    def check_recipes(self, store: Store, features: Iterable[str] | None = None) -> None:
        """Raises InputError unless the store's features, or these of them, have the recipes that the run knows."""
        for name in self.recipes if features is None else features:
            stored = shareable_recipe(store.recipe(name))
            trained_on = shareable_recipe(self.recipes[name])
            if stored != trained_on:
                raise InputError(
                    f"{name} in {store.location} was made by another recipe than {self.folder} was trained on"
                    f" ({stored.difference(trained_on)}). Extract with the same pipeline into another store."
                )

    def check_store(self, store: Store, only_stored: bool = False) -> None:
        """`check_recipes`, and a test of the values of each feature that its recipe leaves in doubt.

        With `only_stored`, the store may lack some of the features.
        """
        features = [name for name in self.recipes if not only_stored or name in store.features]
        self.check_recipes(store, features)
        for name in features:
            if is_in_doubt(self.recipes[name], store.recipe(name)) and (
                evidence := self._evidence_against(store, name)
            ):
                raise InputError(
                    f"{name} in {store.location} is not the feature that {self.folder} was trained on: {evidence}."
                    " Use features that were made in the same way, or train a new run on these."
                )

    def _evidence_against(self, store: Store, name: str) -> str | None:
        if name in self.samples:
            return evidence_against(self.samples[name], store, name)
        sample = self.import_samples.get(name)
        record = store.record(name, sample.clip) if sample else None
        if sample is None or record is None or record.sha256 == sample.sha256:
            return None
        captions = next((clip.captions for clip in store.clips() if clip.id == sample.clip), ())
        if captions and list(captions) != self.training_captions.get(sample.clip):
            return None  # another dataset may use the same ids
        return f"the training clip {sample.clip!r} has other values here"

    def save_description(self) -> None:
        description = {
            "format": FORMAT,
            "settings": shareable(self.settings.to_json()),
            "tokenizer": self.tokenizer.value,
            "modalities": [dataclasses.asdict(modality) for modality in self.modalities],
            "recipes": {name: dataclasses.asdict(shareable_recipe(recipe)) for name, recipe in self.recipes.items()},
            "data": self.captions_digest,
            "feature_digests": self.feature_digests,
            "held_out": self.held_out,
            "samples": {name: sample.to_json() for name, sample in self.samples.items()},
            "vocabulary": self.words,
        }
        write_file(self.folder / DESCRIPTION, json.dumps(description, indent=1))


def check_values(values: np.ndarray, feature: str, where: str) -> None:
    """Raises NotFiniteError for values that a float32 model cannot compute with."""
    largest = float(np.abs(values).max(initial=0))
    if not largest <= MAX_FEATURE_VALUE:
        raise NotFiniteError(
            f"{where}: {feature} holds {largest:g}, which is not finite or too large for a model (the limit is"
            f" {MAX_FEATURE_VALUE:g}). Extract or import that clip again, or leave it out."
        )


def read_run(folder: PathLike) -> Run:
    """Its description alone; the model has no trained weights yet."""
    path = Path(folder) / DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run: it has no {DESCRIPTION}. Name the folder that `caption train --out` made."
        )
    description = read_json(path)
    try:
        version = description["format"]
        if version > FORMAT:
            raise InputError(f"{path} has run format {version}, from a newer release. Upgrade to read it.")
        return Run(
            folder=Path(folder),
            settings=check_settings(with_local_paths(description["settings"]), path),
            tokenizer=Tokenizer.TREEBANK if version == 1 else Tokenizer(description["tokenizer"]),
            words=list(description["vocabulary"]),
            modalities=[Modality(**modality) for modality in description["modalities"]],
            recipes={name: Recipe(**recipe) for name, recipe in with_local_paths(description["recipes"]).items()},
            captions_digest=description["data"],
            feature_digests=description.get("feature_digests", {}),
            held_out=description["held_out"],
            samples={name: Sample.from_json(own) for name, own in description.get("samples", {}).items()},
            import_samples={name: ImportSample(**own) for name, own in description.get("import_samples", {}).items()},
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"{path} is damaged ({error!r}). Restore it from a copy, or train again.") from error


def _weights_path(run: Run) -> Path:
    path = run.folder / WEIGHTS
    if not path.is_file():
        raise InputError(
            f"{run.folder} has no {WEIGHTS}: it has not finished an epoch. Run `caption train` again to go on."
        )
    return path


def best_weights(run: Run) -> Tensors:
    """The weights that a run has kept. Raises InputError if it has none yet."""
    weights, _ = load_tensors(_weights_path(run))
    return weights


def load_run(folder: PathLike, device: str, moved_weights: Mapping[str, PathLike] | None = None) -> Run:
    """The run with its best weights, ready to write captions."""
    run = read_run(folder)
    run.moved_weights = moved_weights or {}
    weights = best_weights(run)
    _ = run.digest  # now, since further training may replace the file
    try:
        run.model.load_state_dict(weights)
    except RuntimeError as error:
        raise DamagedError(f"{run.folder / WEIGHTS} does not fit the model that {DESCRIPTION} describes.") from error
    run.model.prepare_to_decode(device, run.settings.mixed_precision)
    return run
