"""Create a run's folder, or take up the one that is there."""

import dataclasses
import hashlib
import json
import logging
from pathlib import Path

import numpy as np
import torch

from caption.inference import video
from caption.models import model_class
from caption.models.layers.inputs import Modality
from caption.runs.retrieval import RETRIEVED, Retriever, clip_vector
from caption.runs.run import CAPTIONS, DESCRIPTION, RETRIEVAL, STATE, WEIGHTS, Run, read_run
from caption.runs.settings import TrainSettings
from caption.runs.tensors import save_tensors
from caption.text.tokens import tokenize
from caption.text.vocabulary import SPECIAL, Vocabulary
from caption.training.splits import split_clips
from featurize import Clip, InputError, Store
from featurize.errors import some, unknown
from featurize.files.documents import write_file

log = logging.getLogger(__name__)
SOUND_EXTRACTORS = ("mfcc", "vggish", "whisper")
MAY_CHANGE = {"epochs", "patience", "self_critical_epochs", "search"}  # between a run and its resumption
SMALL_SET = 2000  # captions; in fewer, a word that is seen once is still worth knowing


def complete(settings: TrainSettings, store: Store) -> TrainSettings:
    """Check the settings against the store, and name its features where none is named."""
    model_class(settings.model)
    features = settings.features or tuple(store.features)
    for name in features:
        store.recipe(name)
    for name in settings.retrieval:
        if name not in store.features:
            raise InputError(
                f"`retrieval` needs the feature {name!r}, and {store.location} has {some(store.features)}."
                f" The `modern` pipeline makes siglip and xclip. To go without it, add --set retrieval.{name}=0."
            )
    for name in settings.encoder if isinstance(settings.encoder, dict) else ():
        if name not in features:
            raise unknown("feature in `encoder`", name, features)
    return settings.model_copy(update={"features": features})


def _without_empty_features(settings: TrainSettings, store: Store, train: list[Clip]) -> TrainSettings:
    """The weights for a feature that no training clip has would stay random, and spoil a later clip that has it."""
    kept = tuple(name for name in settings.features if any(len(store.read(name, clip.id, 1)) for clip in train))
    lack = (
        f"No training clip in {store.location} has a row of {', '.join(n for n in settings.features if n not in kept)}"
    )
    if not kept:
        raise InputError(f"{lack}. The videos lack a picture or sound; see `featurize inspect`.")
    if kept != settings.features:
        log.warning("%s, so the model leaves it out.", lack)
    return settings.model_copy(update={"features": kept})


def _describe(
    folder: Path, store: Store, settings: TrainSettings, train: list[Clip], val: list[Clip], resplit: bool
) -> Run:
    sentences = [tokenize(text) for clip in train for text in clip.captions]
    min_count = settings.min_count or (1 if len(sentences) < SMALL_SET else 3)
    vocabulary = Vocabulary.count(sentences, min_count)
    if len(vocabulary) == len(SPECIAL):
        raise InputError(f"No word is in the training captions {min_count} times. Lower it with --set min_count=1.")
    recipes = {name: store.recipe(name) for name in (*settings.features, *settings.retrieval)}
    widths = {name: store.read(name, train[0].id, 1).values.shape[1] for name in recipes}
    modalities = [
        Modality(name, widths[name], recipes[name].extractor in SOUND_EXTRACTORS or name in SOUND_EXTRACTORS)
        for name in settings.features
    ]
    if settings.retrieval and settings.retrieved_rows:
        modalities.append(Modality(RETRIEVED, sum(widths[name] for name in settings.retrieval)))
    data = hashlib.sha256(json.dumps([[(clip.id, clip.captions) for clip in part] for part in (train, val)]).encode())
    return Run(
        folder,
        settings,
        vocabulary,
        modalities,
        recipes,
        data.hexdigest(),
        [clip.id for clip in val if resplit],
    )


def _check_same(old: Run, new: Run, store: Store) -> None:
    before, now = (run.settings.model_dump(exclude=MAY_CHANGE) for run in (old, new))
    changes = [f"{key}: {before[key]} against {now[key]}" for key in now if before[key] != now[key]]
    if not changes and old.data != new.data:
        changes = ["its clips or captions differ"]
    if changes:
        raise InputError(
            f"{old.folder} holds another run ({'; '.join(changes)}). Name another --out, or delete that folder."
        )
    old.check_store(store)


def check_folder(folder: Path) -> None:
    """A run's description is written first, so other files without it are someone else's."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / DESCRIPTION).exists()):
        raise InputError(f"{folder} exists and is not a run. Name a new or empty folder with --out.")


def open_run(folder: Path, store: Store, settings: TrainSettings, device: str) -> tuple[Run, list[Clip], list[Clip]]:
    train, val, resplit = split_clips(store, settings)
    settings = _without_empty_features(settings, store, train)
    run = _describe(folder, store, settings, train, val, resplit)
    if (folder / WEIGHTS).exists() or (folder / STATE).exists():
        old = read_run(folder)
        _check_same(old, run, store)
        run = dataclasses.replace(old, settings=settings)
        run.save_description()
        return run, train, val
    run.save_description()
    write_file(folder / CAPTIONS, json.dumps({clip.id: clip.captions for clip in train}))
    if settings.retrieval:
        _save_retrieval(run, store, train, device)
    return run, train, val


def _save_retrieval(run: Run, store: Store, train: list[Clip], device: str) -> None:
    texts = [text for clip in train for text in clip.captions]
    arrays: dict[str, np.ndarray] = {}
    for name in run.settings.retrieval:
        clips = np.stack([clip_vector(store.read(name, clip.id, run.settings.max_rows)) for clip in train])
        captions = video.embed_captions(texts, name, run.recipes[name], run.settings.text_models.get(name), device)
        if captions.shape[1] != clips.shape[1]:
            raise InputError(
                f"{name} has {clips.shape[1]} values and its text model {captions.shape[1]}: they share no space."
            )
        arrays |= {f"clips/{name}": clips, f"captions/{name}": captions}
    arrays["hubness"] = Retriever({clip.id: clip.captions for clip in train}, arrays, run.settings.retrieval).hubness
    save_tensors(run.folder / RETRIEVAL, {key: torch.from_numpy(array) for key, array in arrays.items()})
