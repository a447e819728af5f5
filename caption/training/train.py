"""Train a run to its end: keep the best weights, stop early, and go on after a kill."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from caption.runs.log import SELF_CRITICAL, TEACHER, Epoch, Stage, write_log
from caption.runs.run import DESCRIPTION, STATE, WEIGHTS, best_weights, read_run
from caption.runs.settings import Layer, merge_layers, resolve_settings
from caption.runs.tensors import save_tensors
from caption.training.defaults import fit_to_store
from caption.training.initial_run import inherited_settings
from caption.training.model_card import write_model_card
from caption.training.schedule import is_best, next_stage, stopped_early
from caption.training.setup import MAY_CHANGE, check_folder, open_trainer
from caption.training.trainer import Trainer
from featurize import InputError, Store, open_store
from featurize.engines.devices import resolve_torch_device
from featurize.errors import counted, import_extra
from featurize.files.atomic import write_file
from featurize.files.documents import PathLike
from featurize.files.locks import LockTimeout, locked

log = logging.getLogger(__name__)
EPOCH_LINE = (
    "Epoch {epoch}: loss {train_loss:.3f}, validation loss {val_loss:.3f} and CIDEr {val_cider:.3f}, {seconds:.0f} s"
)


def _stored_settings(folder: Path, describes_a_run: bool) -> Layer:
    """The settings that the run in this folder goes on with. Until it saves a state, another may take its place."""
    if (folder / STATE).exists() or ((folder / DESCRIPTION).exists() and not describes_a_run):
        return read_run(folder).settings.to_json()
    return {}


@contextlib.contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / ".lock", timeout=0))
        except LockTimeout as error:
            raise InputError(f"Another process is training in {folder}.") from error
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        yield


@contextlib.contextmanager
def _deterministic(device: str) -> Iterator[None]:
    if device != "cuda":
        yield
        return
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)


def _log_to_tensorboard(epochs: Iterator[Epoch], folder: Path) -> Iterator[Epoch]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for epoch in epochs:
            number = epoch["epoch"]
            writer.add_scalar("val_loss", epoch["val_loss"], number)
            writer.add_scalar("val_cider", epoch["val_cider"], number)
            writer.add_scalar("learning_rate", epoch["learning_rate"], number)
            if epoch["stage"] == TEACHER:  # a self-critical epoch's training loss is a different quantity
                writer.add_scalar("train_loss", epoch["train_loss"], number)
            writer.flush()  # or a kill would lose epochs that the resumed run does not repeat
            yield epoch


def _publish(trainer: Trainer, store: Store) -> None:
    """Write the files that follow from the state: the best weights, the log and the model card."""
    run = trainer.run
    if trainer.history[-1]["best"] and not trainer.unfinished:  # whose weights are those of no whole epoch
        save_tensors(run.folder / WEIGHTS, trainer.kept_model.state_dict())
    for name, content in run.model.files_for_other_tools(best_weights(run), run.settings.search.max_words).items():
        write_file(run.folder / name, content)
    write_log(run.folder, trainer.history)
    write_model_card(run, Path(store.location).name, trainer.train.clips, trainer.val.clips, trainer.history)


def _run_epoch(trainer: Trainer, stage: Stage) -> Epoch:
    start = time.perf_counter()
    number = len(trainer.history) + 1
    train_loss = trainer.train_epoch(number, stage)
    validation = trainer.validate()
    epoch = Epoch(
        epoch=number,
        stage=stage,
        train_loss=train_loss,
        learning_rate=trainer.learning_rate(number, stage),
        val_loss=validation.loss,
        val_cider=validation.cider,
        best=False,
        seconds=time.perf_counter() - start,
    )
    epoch["best"] = is_best(epoch, trainer.history, trainer.settings, len(trainer.val.clips))
    return epoch


def _remaining_epochs(trainer: Trainer, store: Store) -> Iterator[Epoch]:
    while stage := next_stage(trainer.history, trainer.settings):
        if stage == SELF_CRITICAL and trainer.history[-1]["stage"] == TEACHER and not trainer.is_within(SELF_CRITICAL):
            trainer.restart_from(best_weights(trainer.run))
        epoch = _run_epoch(trainer, stage)
        trainer.history.append(epoch)
        # The state goes first, and holds these weights too: a kill before they are written loses nothing.
        trainer.save_state()
        _publish(trainer, store)
        yield epoch


def _announce(trainer: Trainer) -> None:
    run = trainer.run
    weights = sum(parameter.numel() for parameter in run.model.trained_parameters())
    size = f"{len(run.vocabulary):,} {run.vocabulary.units}, {weights / 1e6:.1f} million weights"
    log.info("%s on %s: %s, %s", run.settings.model, ", ".join(run.settings.features), size, run.device.type)
    if trainer.history:
        log.info("%s has done %s already.", run.folder, counted(len(trainer.history), "epoch"))
    if trainer.unfinished:
        log.info("It goes on after %s of its epoch.", counted(len(trainer.unfinished.losses), "batch", "batches"))
    if trainer.history and stopped_early(trainer.history, trainer.settings):
        log.info("It has stopped early. To go on, raise the setting patience, or give `patience=None`.")


def train(
    store: PathLike,
    out: PathLike,
    *,
    preset: PathLike | None = None,
    config: PathLike | Layer | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    **settings: Any,
) -> list[Epoch]:
    """Train on a store in the folder `out`, or go on with the run that is there. Return its log, a dict for each epoch.

    Keywords such as `model`, `features`, `epochs` and `seed` override `config`, a YAML file or a dict, which overrides
    `preset`. A run that goes on keeps every setting that is not given. `docs/settings.md` lists the settings.
    With `init`, a new run starts from the weights and settings of the run in that folder.
    A seed repeats a run unless another thread draws from PyTorch's random numbers meanwhile, as a second training does.

    Raises InputError for a wrong setting, for a store that cannot be trained on, and if `out` holds a run of other
    settings, captions or feature values. Raises Error if training diverges.
    """
    folder = Path(out)
    check_folder(folder)
    describes_a_run = bool(preset or config or merge_layers(settings).keys() - MAY_CHANGE)
    stored = _stored_settings(folder, describes_a_run)
    chosen = resolve_settings(preset, config, settings, base=stored)
    if chosen.init and not stored:
        chosen = resolve_settings(preset, config, settings, base=inherited_settings(chosen.init, folder))
    device = resolve_torch_device(device)
    opened = open_store(store)
    chosen = fit_to_store(chosen, opened)
    if tensorboard:
        import_extra("tensorboard", "tensorboard")
    with _exclusive(folder), _deterministic(device):
        trainer = open_trainer(folder, opened, chosen, device)
        _announce(trainer)
        if trainer.history:
            _publish(trainer, opened)
        epochs = _remaining_epochs(trainer, opened)
        if tensorboard:
            epochs = _log_to_tensorboard(epochs, folder / "tensorboard")
        for epoch in epochs:
            log.info("%s%s", EPOCH_LINE.format(**epoch), ", kept" if epoch["best"] else "")
        return trainer.history
