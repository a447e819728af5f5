"""Start a new run from an earlier one: its settings, its weights, and its words."""

import logging
from pathlib import Path
from typing import Any

import torch

from caption.inference.sources import PretrainedSource, locate
from caption.runs.run import Run, best_weights, read_run
from caption.runs.tensors import Tensors
from featurize import InputError, Store
from featurize.errors import argument, counted, some

log = logging.getLogger(__name__)
# These describe the earlier run's own data or history, and not its model.
NOT_INHERITED = {"init", "glove", "fold", "seed"}
WORD_WEIGHTS = ("embedding.weight", "output.weight", "output.bias")  # each has a row for each word


def read_initial_run(init: str) -> Run:
    """The run in this folder, or of this name on the Hugging Face Hub."""
    source = locate(init)
    if isinstance(source, PretrainedSource):
        raise InputError(
            f"{argument('init', init)} is a pretrained model, and not a run. To fine-tune it, make it the `model` of"
            " the extractor vision-tokens, and train with `preset='finetune'`."
        )
    return read_run(source)


def inherited_settings(init: str, out: Path) -> dict[str, Any]:
    """The settings of the run `init`, as the defaults of a new run in `out`."""
    if Path(init).resolve() == out.resolve():
        raise InputError(f"`init=` and `out=` both name {out}. Name a new folder with `out=`.")
    return {key: value for key, value in read_initial_run(init).settings.to_json().items() if key not in NOT_INHERITED}


def _inputs_of(run: Run) -> str:
    return some([f"{modality.name} ({modality.width} values)" for modality in run.modalities])


def _check_inputs(earlier: Run, run: Run, store: Store) -> None:
    before = earlier.settings
    now = run.settings
    if before.model != now.model:
        raise InputError(
            f"{earlier.folder} holds the model {before.model}, so {now.model} cannot start from it."
            " Leave out `model=` and `preset=`, or name another run with `init=`."
        )
    if run.model.pretrained:
        # Adapters fit their pretrained model, whatever the number and size of the frames.
        if earlier.recipes[before.features[0]].weights != run.model.pretrained.digest:
            raise InputError(
                f"{earlier.folder} adapts another pretrained model than the one that made {now.features[0]} in"
                f" {store.location}. Extract with the same `model`."
            )
        return
    if earlier.modalities != run.modalities:
        raise InputError(
            f"{earlier.folder} takes {_inputs_of(earlier)}, and the new run would take {_inputs_of(run)}."
            " To start from it, train on the same features."
        )
    earlier.check_store(store)


def _with_new_words(weights: Tensors, fresh: Tensors, known_words: int) -> Tensors:
    """The earlier weights, with a row added for each new word.

    Its embedding is the random one from `fresh`. Its output row is the mean of the known words' rows, so that it does
    not outscore the word that the earlier model would have written.
    """
    extended = dict(weights)
    for name in weights.keys() & set(WORD_WEIGHTS):
        known = weights[name]
        new = fresh[name][known_words:]
        if known.shape[1:] != new.shape[1:]:
            continue  # `start_from` refuses a model of another size
        if name != "embedding.weight":
            new = known.mean(0).expand_as(new)
        extended[name] = torch.cat([known, new])
    return extended


def start_from(earlier: Run, run: Run, store: Store) -> None:
    """Give the new run's model the earlier run's best weights. Raises InputError if they do not fit it."""
    _check_inputs(earlier, run, store)
    fresh = run.model.state_dict()
    weights = _with_new_words(best_weights(earlier), fresh, len(earlier.words))
    if {name: own.shape for name, own in weights.items()} != {name: own.shape for name, own in fresh.items()}:
        before = earlier.settings.to_json()
        now = run.settings.to_json()
        keys = run.model.settings_class.model_fields
        changes = [f"{key}: {before[key]} against {now[key]}" for key in keys if before[key] != now[key]]
        raise InputError(
            f"The weights of {earlier.folder} do not fit the new model ({'; '.join(changes) or 'they are damaged'})."
            " Leave out the settings that change its size."
        )
    run.model.load_state_dict(weights)
    new_words = len(run.words) - len(earlier.words)
    added = f", with {counted(new_words, 'new word')}" if new_words else ""
    log.info("Starting from %s%s.", earlier.folder, added)
