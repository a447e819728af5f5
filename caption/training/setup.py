"""Choose a run's clips, and create its folder or take up the one that is there."""

import dataclasses
import hashlib
import json
import logging
from pathlib import Path

import numpy as np
import torch

from caption import video
from caption.data import Reader, prefetched, require_clips, usable_clips
from caption.models import model_class
from caption.models.inputs import Modality
from caption.retrieval import RETRIEVED, clip_vector
from caption.run import CAPTIONS, DESCRIPTION, RETRIEVAL, STATE, WEIGHTS, Run, read_run, save_tensors
from caption.settings import TrainSettings
from caption.tokens import tokenize
from caption.vocabulary import SPECIAL, Vocabulary
from featurize import Clip, InputError, Store
from featurize.documents import write_file
from featurize.errors import unknown

log = logging.getLogger(__name__)
SOUND_EXTRACTORS = ("mfcc", "vggish", "whisper")
MAY_CHANGE = {"epochs", "patience", "self_critical_epochs", "search"}  # between a run and its resumption
SMALL_SET = 2000  # captions; in fewer, a word that is seen once is still worth knowing


def _fold(clips: list[Clip], index: int, count: int) -> tuple[list[Clip], list[Clip]]:
    """The spans of one video stay together."""

    def source(clip: Clip) -> str:
        return Path(clip.video).name if clip.video and (clip.start is not None or clip.end is not None) else clip.id

    order = sorted(set(map(source, clips)), key=lambda name: hashlib.sha256(json.dumps(name).encode()).digest())
    held = set(order[index::count])
    return [clip for clip in clips if source(clip) not in held], [clip for clip in clips if source(clip) in held]


def choose_clips(store: Store, settings: TrainSettings) -> tuple[list[Clip], list[Clip], bool]:
    """The training and validation clips, and whether they differ from the store's own splits."""
    features = [*settings.features, *settings.retrieval]
    train, val = (usable_clips(store, features, split, captioned=True) for split in ("train", "val"))
    require_clips(train, store, "train", "features and captions")
    if val and not settings.fold:
        return train, val, False
    if not settings.fold:
        log.warning("There is no validation clip, so a tenth of the training clips is held out.")
    train, val = _fold(sorted(train + val, key=lambda clip: clip.id), *(settings.fold or (0, 10)))
    if not (train and val):
        raise InputError(f"{store.location} has too few videos with captions to both train and validate.")
    return train, val, True


def complete(settings: TrainSettings, store: Store) -> TrainSettings:
    """Check the settings against the store, and name its features where none is named."""
    model_class(settings.model)
    features = settings.features or tuple(store.features)
    for name in (*features, *settings.retrieval):
        store.recipe(name)
    for name in settings.encoder if isinstance(settings.encoder, dict) else ():
        if name not in features:
            raise unknown("feature in `encoder`", name, features)
    return settings.model_copy(update={"features": features})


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
    ours = {DESCRIPTION, CAPTIONS, RETRIEVAL}
    if folder.is_file() or (
        folder.is_dir()
        and not (folder / DESCRIPTION).exists()
        and any(path.name not in ours and not path.name.startswith(".") for path in folder.iterdir())
    ):
        raise InputError(f"{folder} exists and is not a run. Name a new or empty folder with --out.")
    if (folder / CAPTIONS).exists() and not (folder / DESCRIPTION).exists():
        raise InputError(f"{folder} holds a {CAPTIONS} and is not a run. Name a new or empty folder with --out.")


def open_run(folder: Path, store: Store, settings: TrainSettings, device: str) -> tuple[Run, list[Clip], list[Clip]]:
    train, val, resplit = choose_clips(store, settings)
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
    arrays: dict[str, torch.Tensor] = {}
    for name in run.settings.retrieval:
        clips = np.stack([clip_vector(store.read(name, clip.id, run.settings.max_rows)) for clip in train])
        captions = video.embed_captions(texts, name, run.recipes[name], run.settings.text_models.get(name), device)
        if captions.shape[1] != clips.shape[1]:
            raise InputError(
                f"{name} has {clips.shape[1]} values and its text model {captions.shape[1]}: they share no space."
            )
        arrays |= {f"clips/{name}": torch.from_numpy(clips), f"captions/{name}": torch.from_numpy(captions)}
    save_tensors(run.folder / RETRIEVAL, arrays)


def fit_normalizers(run: Run, read: Reader, train: list[Clip]) -> None:
    """The mean and variance of each value over the training set's rows."""
    chosen = run.settings.normalize
    wanted = {
        m.name: index for index, m in enumerate(run.modalities) if chosen == "all" or (chosen == "sound" and m.sound)
    }
    moments = {name: np.zeros((3, run.modalities[index].width)) for name, index in wanted.items()}
    for features in prefetched(read, [clip.id for clip in train] if wanted else []):
        for name, sums in moments.items():
            values = features[name].values.astype(np.float64)
            sums += [np.full(values.shape[1], len(values)), values.sum(0), np.square(values).sum(0)]
    for name, (count, total, squares) in moments.items():
        mean = total / np.maximum(count, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        # A unit that is nearly dead in the training set would be blown up wherever it does fire.
        std = np.maximum(std, 0.1 * std.mean()) if not run.modalities[wanted[name]].sound else std
        normalizer = run.model.prepare.normalizers[wanted[name]]
        normalizer.load_state_dict(
            {"mean": torch.from_numpy(mean), "std": torch.from_numpy(np.where(std > 1e-5, std, 1))}
        )
