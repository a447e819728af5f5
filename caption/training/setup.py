"""Create a run's folder, or take up the one that is there."""

import dataclasses
import functools
import hashlib
import json
import logging
from pathlib import Path

import torch

from caption.models import model_class
from caption.models.layers.inputs import Modality
from caption.models.retrieval import RETRIEVED
from caption.runs.batching import CachedReader
from caption.runs.clips import KeptRows
from caption.runs.local_paths import shareable
from caption.runs.run import CAPTIONS, DESCRIPTION, RETRIEVAL, STATE, WEIGHTS, Run, read_run
from caption.runs.samples import Sample, needs_sample, take_sample
from caption.runs.settings import DataSettings, RunSettings
from caption.text.tokens import UNSEGMENTED_SENTENCE, Tokenizer, mostly_match
from caption.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from caption.training.batches import CaptionDataset
from caption.training.defaults import NOTABLE_SHARE_CUT, without_empty_features
from caption.training.glove import load_glove
from caption.training.initial_run import read_initial_run, start_from
from caption.training.normalizers import fit_normalizers
from caption.training.retrieval_index import save_retrieval_index
from caption.training.splits import Splits, split_clips
from caption.training.trainer import Trainer
from featurize import DamagedError, InputError, Recipe, Store
from featurize.files.atomic import write_file
from featurize.traits import traits_of

log = logging.getLogger(__name__)
SOUND_NAMES = ("mfcc", "vggish", "whisper")
MAY_CHANGE = {"epochs", "patience", "self_critical_epochs", "search"}  # between a run and its resumption
SMALL_CORPUS = 2000  # captions; in fewer, a word that is seen once is still worth knowing
DEFAULT_MIN_COUNT = 3


def is_sound(feature: str, recipe: Recipe) -> bool:
    """Imported features do not say what they were computed from, so there the name decides."""
    modality = traits_of(recipe).modality
    return modality == "sound" if modality else feature in SOUND_NAMES


def _modalities(store: Store, settings: RunSettings) -> list[Modality]:
    model = model_class(settings.model)
    widths = model.input_widths(store, settings.features)
    modalities = [Modality(name, width, is_sound(name, store.recipe(name))) for name, width in widths.items()]
    if settings.retrieval and settings.retrieved_rows:
        modalities.append(Modality(RETRIEVED, model.retrieved_width(store, list(settings.retrieval))))
    return modalities


def _words(sentences: list[list[str]], settings: RunSettings, earlier: Run | None) -> list[str]:
    """The vocabulary. An earlier run's words keep their places, and the new ones follow."""
    if not model_class(settings.model).learns_words:
        return []
    min_count = settings.min_count or (1 if len(sentences) < SMALL_CORPUS else DEFAULT_MIN_COUNT)
    words = Vocabulary.from_sentences(sentences, min_count).words
    if earlier:
        words = list(dict.fromkeys([*earlier.words, *words]))
    if len(words) == len(SPECIAL_TOKENS):
        raise InputError(f"No word is in the training captions {min_count} times. Lower it with `min_count=1`.")
    return words


def _warn_of_cut_captions(sentences: list[list[str]], max_words: int) -> None:
    share = sum(len(sentence) > max_words for sentence in sentences) / len(sentences)
    if share > NOTABLE_SHARE_CUT:
        log.warning(
            "%.0f%% of the training captions have over %d tokens, and are cut there. To keep them whole, raise the"
            " settings max_words and search.max_words.",
            100 * share,
            max_words,
        )


def _captions_digest(splits: Splits) -> str:
    parts = [[(clip.id, clip.captions) for clip in clips] for clips in (splits.train, splits.val)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _feature_digests(store: Store, settings: DataSettings, splits: Splits) -> dict[str, str]:
    clip_ids = [clip.id for clip in splits.train + splits.val]
    rows = KeptRows(store)
    return {name: rows.digest(name, clip_ids) for name in settings.stored_features}


def _samples(store: Store, settings: DataSettings) -> dict[str, Sample]:
    samples = {}
    for name in settings.stored_features:
        if needs_sample(store.recipe(name)) and (sample := take_sample(store, name)):
            samples[name] = sample
    return samples


def _new_run(folder: Path, store: Store, settings: RunSettings, splits: Splits, earlier: Run | None) -> Run:
    tokenizer = Tokenizer.choose(settings.segmented)
    texts = [text for clip in splits.train for text in clip.captions]
    if settings.segmented and mostly_match(UNSEGMENTED_SENTENCE, texts):
        raise InputError(
            "Most captions have no spaces, so with `segmented=True` each would be one word. Train without it."
        )
    sentences = tokenizer.split_each(texts)
    _warn_of_cut_captions(sentences, settings.max_words)
    return Run(
        folder=folder,
        settings=settings,
        tokenizer=tokenizer,
        words=_words(sentences, settings, earlier),
        modalities=_modalities(store, settings),
        recipes={name: store.recipe(name) for name in settings.stored_features},
        captions_digest=_captions_digest(splits),
        feature_digests=_feature_digests(store, settings, splits),
        held_out=splits.held_out,
        samples=_samples(store, settings),
    )


def _changed_settings(old: RunSettings, new: RunSettings) -> list[str]:
    if old.model != new.model:
        return [f"model: {old.model} against {new.model}"]
    before = shareable(old.to_json())
    now = shareable(new.to_json())
    fixed_keys = [key for key in now if key in new.own_keys - MAY_CHANGE]
    return [f"{key}: {before[key]} against {now[key]}" for key in fixed_keys if before[key] != now[key]]


def _continued_run(old: Run, store: Store, settings: RunSettings, splits: Splits) -> Run:
    """Raises InputError unless training would go on as if it had never stopped."""
    changes = _changed_settings(old.settings, settings)
    if not changes and old.captions_digest != _captions_digest(splits):
        changes = ["its clips or captions differ"]
    if changes:
        raise InputError(
            f"{old.folder} holds another run ({'; '.join(changes)}). Name another `out=`, or delete that folder."
        )
    old.check_recipes(store)
    digests = _feature_digests(store, settings, splits)
    replaced = [name for name, digest in old.feature_digests.items() if digests.get(name) != digest]
    if replaced:
        raise InputError(
            f"The values of {', '.join(replaced)} in {store.location} have changed since {old.folder} was trained on"
            " them, so it cannot go on. Name another `out=`, or delete that folder."
        )
    return dataclasses.replace(
        old,
        settings=settings,
        recipes={name: store.recipe(name) for name in old.recipes},  # whose notes say where the weights are here
        feature_digests=digests,
        samples=old.samples or _samples(store, settings),
    )


def _holds_a_run(folder: Path) -> bool:
    """Other programs call their files `run.json` too."""
    try:
        read_run(folder)
    except (InputError, DamagedError):
        # With both files, the error is reported when it goes on.
        return (folder / DESCRIPTION).exists() and (folder / STATE).exists()
    return True


def check_folder(folder: Path) -> None:
    """A run's description is written first, so other files without it are someone else's."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not _holds_a_run(folder)):
        raise InputError(f"{folder} exists and is not a run. Name a new or empty folder with `out=`.")
    if (folder / WEIGHTS).exists() and not (folder / STATE).exists():
        raise InputError(f"{folder} holds a trained run without its {STATE}, so it cannot go on. Name another `out=`.")


def _trainer(run: Run, read: CachedReader, splits: Splits, device: str) -> Trainer:
    run.model.prepare_to_train(device, run.settings.mixed_precision)
    return Trainer(run, CaptionDataset(run, read, splits.train), CaptionDataset(run, read, splits.val))


def _begin(run: Run, store: Store, splits: Splits, device: str, earlier: Run | None) -> Trainer:
    run.save_description()
    write_file(run.folder / CAPTIONS, json.dumps({clip.id: clip.captions for clip in splits.train}))
    torch.manual_seed(run.settings.seed)
    model = run.model  # its first use draws its random weights
    if run.settings.glove:
        load_glove(run.settings.glove, run.vocabulary, model.embedding)
    if earlier:
        start_from(earlier, run, store)
    if run.settings.retrieval:
        save_retrieval_index(run, store, splits.train, device)
    read = CachedReader(functools.partial(run.read_inputs, KeptRows(store)))
    if not earlier:  # earlier weights need the normalisation that they learnt with
        fit_normalizers(model, run.settings.normalize, read, splits.train)
    return _trainer(run, read, splits, device)


def _resume(run: Run, store: Store, splits: Splits, device: str) -> Trainer:
    trainer = _trainer(run, CachedReader(functools.partial(run.read_inputs, KeptRows(store))), splits, device)
    trainer.load_state()
    run.save_description()
    return trainer


def _settings_and_splits(store: Store, asked: RunSettings, old: Run | None) -> tuple[RunSettings, Splits]:
    """A feature that is left out for being empty does not decide which clips are used."""
    held_out = old.held_out if old else ()
    splits = split_clips(store, asked, held_out)
    settings = without_empty_features(asked, store, splits.train)
    began_on_these_clips = old is not None and old.captions_digest == _captions_digest(splits)
    if settings.features != asked.features and not began_on_these_clips:
        splits = split_clips(store, settings, held_out)
    return settings, splits


def open_trainer(folder: Path, store: Store, settings: RunSettings, device: str) -> Trainer:
    """A trainer before its first epoch, or after the last one that the folder holds."""
    old = read_run(folder) if (folder / STATE).exists() else None
    settings, splits = _settings_and_splits(store, settings, old)
    if old:
        return _resume(_continued_run(old, store, settings, splits), store, splits, device)
    try:
        earlier = read_initial_run(settings.init) if settings.init else None
        return _begin(_new_run(folder, store, settings, splits, earlier), store, splits, device, earlier)
    except InputError:
        # Nothing has been trained, and the next command must not go on with the settings that were refused.
        for name in (RETRIEVAL, CAPTIONS, DESCRIPTION):
            (folder / name).unlink(missing_ok=True)
        raise
