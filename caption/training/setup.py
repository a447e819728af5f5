"""Create a run's folder, or take up the one that is there."""

import dataclasses
import functools
import hashlib
import json
import logging
from pathlib import Path

import torch

from caption.models.base import Captioner
from caption.models.layers.inputs import Modality
from caption.runs.batching import CachedReader
from caption.runs.clips import values_digest, vector_width
from caption.runs.local_paths import shareable
from caption.runs.prompt import SUBWORDS_PER_CAPTION
from caption.runs.retrieval import RETRIEVED
from caption.runs.run import CAPTIONS, DESCRIPTION, RETRIEVAL, STATE, WEIGHTS, Run, read_run
from caption.runs.samples import Sample, needs_sample, take_sample
from caption.runs.settings import DataSettings, RunSettings
from caption.text.tokens import UNSEGMENTED_SENTENCE, Tokenizer, mostly_match
from caption.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from caption.training.batches import CaptionDataset
from caption.training.defaults import NOTABLE_SHARE_CUT, input_width, without_empty_features
from caption.training.glove import load_glove
from caption.training.initial_run import read_initial_run, start_from
from caption.training.normalizers import fit_normalizers
from caption.training.retrieval_index import save_retrieval_index
from caption.training.splits import Splits, split_clips
from caption.training.trainer import Trainer
from featurize import DamagedError, InputError, Recipe, Store
from featurize.files.documents import write_file

log = logging.getLogger(__name__)
SOUND_NAMES = ("mfcc", "vggish", "whisper")
MAY_CHANGE = {"epochs", "patience", "self_critical_epochs", "search"}  # between a run and its resumption
SMALL_CORPUS = 2000  # captions; in fewer, a word that is seen once is still worth knowing
DEFAULT_MIN_COUNT = 3


def is_sound(feature: str, recipe: Recipe) -> bool:
    """Imported features and early recipes do not say what they were computed from, so there the names decide."""
    if "input" in recipe.notes:
        return bool(recipe.notes["input"] == "sound")
    return recipe.extractor in SOUND_NAMES or feature in SOUND_NAMES


def _modalities(store: Store, settings: RunSettings) -> list[Modality]:
    data = settings.data
    modalities = [
        Modality(name, input_width(settings, store, name), is_sound(name, store.recipe(name))) for name in data.features
    ]
    if data.retrieval and data.retrieved_rows:
        vectors_width = sum(vector_width(store, name) for name in data.retrieval)
        modalities.append(Modality(RETRIEVED, SUBWORDS_PER_CAPTION if settings.is_fine_tuning else vectors_width))
    return modalities


def _words(sentences: list[list[str]], settings: RunSettings, earlier: Run | None) -> list[str]:
    """The vocabulary. An earlier run's words keep their places, and the new ones follow."""
    if settings.is_fine_tuning:
        return []
    min_count = settings.data.min_count or (1 if len(sentences) < SMALL_CORPUS else DEFAULT_MIN_COUNT)
    words = Vocabulary.from_sentences(sentences, min_count).words
    if earlier:
        words = list(dict.fromkeys([*earlier.words, *words]))
    if len(words) == len(SPECIAL_TOKENS):
        raise InputError(f"No word is in the training captions {min_count} times. Lower it with --set min_count=1.")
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
    return {name: values_digest(store, name, clip_ids) for name in settings.stored_features}


def _samples(store: Store, settings: DataSettings) -> dict[str, Sample]:
    samples = {}
    for name in settings.stored_features:
        if needs_sample(store.recipe(name)) and (sample := take_sample(store, name)):
            samples[name] = sample
    return samples


def _new_run(folder: Path, store: Store, settings: RunSettings, splits: Splits, earlier: Run | None) -> Run:
    tokenizer = Tokenizer.choose(settings.data.segmented)
    texts = [text for clip in splits.train for text in clip.captions]
    if settings.data.segmented and mostly_match(UNSEGMENTED_SENTENCE, texts):
        raise InputError("Most captions have no spaces, so with --segmented each would be one word. Train without it.")
    sentences = tokenizer.split_each(texts)
    _warn_of_cut_captions(sentences, settings.data.max_words)
    return Run(
        folder=folder,
        settings=settings,
        tokenizer=tokenizer,
        words=_words(sentences, settings, earlier),
        modalities=_modalities(store, settings),
        recipes={name: store.recipe(name) for name in settings.data.stored_features},
        captions_digest=_captions_digest(splits),
        feature_digests=_feature_digests(store, settings.data, splits),
        held_out=splits.held_out,
        samples=_samples(store, settings.data),
    )


def _changed_settings(old: RunSettings, new: RunSettings) -> list[str]:
    if old.model_name != new.model_name:
        return [f"model: {old.model_name} against {new.model_name}"]
    before = shareable(old.flat())
    now = shareable(new.flat())
    fixed_keys = [key for key in now if key not in MAY_CHANGE and key not in new.other_models]
    return [f"{key}: {before[key]} against {now[key]}" for key in fixed_keys if before[key] != now[key]]


def _continued_run(old: Run, store: Store, settings: RunSettings, splits: Splits) -> Run:
    """Raises InputError unless training would go on as if it had never stopped."""
    changes = _changed_settings(old.settings, settings)
    if not changes and old.captions_digest != _captions_digest(splits):
        changes = ["its clips or captions differ"]
    if changes:
        raise InputError(
            f"{old.folder} holds another run ({'; '.join(changes)}). Name another --out, or delete that folder."
        )
    old.check_recipes(store)
    digests = _feature_digests(store, settings.data, splits)
    replaced = [name for name, digest in old.feature_digests.items() if digests.get(name) != digest]
    if replaced:
        raise InputError(
            f"The values of {', '.join(replaced)} in {store.location} have changed since {old.folder} was trained on"
            " them, so it cannot go on. Name another --out, or delete that folder."
        )
    return dataclasses.replace(
        old,
        settings=settings,
        recipes={name: store.recipe(name) for name in old.recipes},  # whose notes say where the weights are here
        feature_digests=digests,
        samples=old.samples or _samples(store, settings.data),
    )


def _holds_a_run(folder: Path) -> bool:
    """Other programs call their files `run.json` too."""
    try:
        read_run(folder)
    except (InputError, DamagedError):
        return (folder / DESCRIPTION).exists() and (
            folder / STATE
        ).exists()  # then the error is reported when it goes on
    return True


def check_folder(folder: Path) -> None:
    """A run's description is written first, so other files without it are someone else's."""
    if folder.is_file() or (any(folder.glob("[!.]*")) and not _holds_a_run(folder)):
        raise InputError(f"{folder} exists and is not a run. Name a new or empty folder with --out.")
    if (folder / WEIGHTS).exists() and not (folder / STATE).exists():
        raise InputError(f"{folder} holds a trained run without its {STATE}, so it cannot go on. Name another --out.")


def _trainer(run: Run, read: CachedReader, splits: Splits, device: str) -> Trainer:
    run.model.prepare_to_train(device, run.settings.optimizer.mixed_precision)
    return Trainer(run, CaptionDataset(run, read, splits.train), CaptionDataset(run, read, splits.val))


def _begin(run: Run, store: Store, splits: Splits, device: str, earlier: Run | None) -> Trainer:
    run.save_description()
    write_file(run.folder / CAPTIONS, json.dumps({clip.id: clip.captions for clip in splits.train}))
    torch.manual_seed(run.settings.optimizer.seed)
    model = run.model  # its first use draws its random weights
    if run.settings.data.glove and isinstance(model, Captioner):
        load_glove(run.settings.data.glove, run.vocabulary, model.embedding)
    if earlier:
        start_from(earlier, run, store)
    if run.settings.data.retrieval:
        save_retrieval_index(run, store, splits.train, device)
    read = CachedReader(functools.partial(run.read_inputs, store))
    if isinstance(model, Captioner) and not earlier:  # earlier weights need the normalisation that they learnt with
        fit_normalizers(model, run.settings.data.normalize, read, splits.train)
    return _trainer(run, read, splits, device)


def _resume(run: Run, store: Store, splits: Splits, device: str) -> Trainer:
    trainer = _trainer(run, CachedReader(functools.partial(run.read_inputs, store)), splits, device)
    trainer.load_state()
    run.save_description()
    return trainer


def _settings_and_splits(store: Store, asked: RunSettings, old: Run | None) -> tuple[RunSettings, Splits]:
    """A feature that is left out for being empty does not decide which clips are used."""
    held_out = old.held_out if old else ()
    splits = split_clips(store, asked.data, held_out)
    settings = without_empty_features(asked, store, splits.train)
    began_on_these_clips = old is not None and old.captions_digest == _captions_digest(splits)
    if settings.data.features != asked.data.features and not began_on_these_clips:
        splits = split_clips(store, settings.data, held_out)
    return settings, splits


def open_trainer(folder: Path, store: Store, settings: RunSettings, device: str) -> Trainer:
    """A trainer before its first epoch, or after the last one that the folder holds."""
    old = read_run(folder) if (folder / STATE).exists() else None
    settings, splits = _settings_and_splits(store, settings, old)
    if old:
        return _resume(_continued_run(old, store, settings, splits), store, splits, device)
    try:
        earlier = read_initial_run(settings.data.init) if settings.data.init else None
        return _begin(_new_run(folder, store, settings, splits, earlier), store, splits, device, earlier)
    except InputError:
        # Nothing has been trained, and the next command must not go on with the settings that were refused.
        for name in (RETRIEVAL, CAPTIONS, DESCRIPTION):
            (folder / name).unlink(missing_ok=True)
        raise
