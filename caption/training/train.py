"""Train a run to its end: keep the best weights, stop early, and go on after a kill."""

import contextlib
import functools
import json
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from caption.runs.data import Reader
from caption.runs.run import LOG, STATE, WEIGHTS, Run
from caption.runs.settings import TrainSettings, train_settings
from caption.runs.tensors import load_tensors, save_tensors
from caption.training import setup
from caption.training.batches import Split
from caption.training.glove import load_glove
from caption.training.normalizers import fit_normalizers
from caption.training.trainer import Trainer
from featurize import InputError, open_store
from featurize.engines.runtime import resolve_device
from featurize.errors import import_extra
from featurize.files.documents import PathLike, write_file

log = logging.getLogger(__name__)
STEADY_CIDER_CLIPS = 200  # with fewer validation clips, CIDEr is too noisy to choose an epoch by
TEACHER, SELF_CRITICAL = "teacher", "self-critical"
EPOCH_LINE = (
    "Epoch {epoch}: loss {train_loss:.3f}, validation loss {val_loss:.3f} and CIDEr {val_cider:.3f}, {seconds:.0f} s"
)
History = list[dict[str, Any]]


def _next_stage(history: History, settings: TrainSettings) -> str | None:
    stages = [entry["stage"] for entry in history]
    since_best = next((age for age, entry in enumerate(reversed(history)) if entry["best"]), 0)
    patient = settings.patience is None or since_best < settings.patience
    if SELF_CRITICAL not in stages and len(stages) < settings.epochs and patient:
        return TEACHER
    return SELF_CRITICAL if stages.count(SELF_CRITICAL) < settings.self_critical_epochs else None


def _is_best(entry: dict[str, Any], history: History, settings: TrainSettings, val_clips: int) -> bool:
    by = settings.select
    if by == "auto":
        # Self-critical training makes the loss worse by design, so on a small set its last epoch is taken.
        by = "cider" if val_clips >= STEADY_CIDER_CLIPS else "loss" if entry["stage"] == TEACHER else "last"
    if by == "loss":
        return all(entry["val_loss"] < earlier["val_loss"] for earlier in history)
    merit = [(each["val_cider"], -each["val_loss"]) for each in (*history, entry)]
    return by == "last" or merit[-1] == max(merit)


@contextlib.contextmanager
def _exclusive_and_repeatable(folder: Path, device: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.suppress(NotImplementedError):  # some cluster file systems have no locks
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout as error:
            raise InputError(f"Another process is training in {folder}.") from error
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        if device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, was_deterministic)
        yield


def _write_log(run: Run, history: History) -> None:
    write_file(run.folder / LOG, "".join(json.dumps(entry) + "\n" for entry in history))


def _on_board(entries: Iterator[dict[str, Any]], folder: Path) -> Iterator[dict[str, Any]]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as board:
        for entry in entries:
            # A self-critical epoch's training loss is a different quantity.
            for key in ["val_loss", "val_cider", "learning_rate"] + ["train_loss"] * (entry["stage"] == TEACHER):
                board.add_scalar(key, entry[key], entry["epoch"])
            board.flush()  # or a kill would lose epochs that the resumed run does not repeat
            yield entry


def _epochs(trainer: Trainer) -> Iterator[dict[str, Any]]:
    run, history = trainer.run, trainer.history
    while stage := _next_stage(history, run.settings):
        if stage == SELF_CRITICAL and history[-1]["stage"] == TEACHER:
            trainer.restart_from(load_tensors(run.folder / WEIGHTS)[0])
        start, number = time.perf_counter(), len(history) + 1
        entry: dict[str, Any] = {"epoch": number, "stage": stage}
        entry |= trainer.epoch(number, stage == SELF_CRITICAL) | trainer.validate()
        entry |= {
            "best": _is_best(entry, history, run.settings, len(trainer.val.clips)),
            "seconds": time.perf_counter() - start,
        }
        history.append(entry)
        # The state goes first, and holds these weights too: a kill before they are written loses nothing.
        trainer.save()
        _publish(trainer)
        yield entry


def _publish(trainer: Trainer) -> None:
    if trainer.history[-1]["best"]:
        save_tensors(trainer.run.folder / WEIGHTS, trainer.kept.state_dict())
    _write_log(trainer.run, trainer.history)


def train(
    store: PathLike,
    out: PathLike,
    *,
    preset: PathLike | None = None,
    config: PathLike | None = None,
    device: str = "auto",
    tensorboard: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train in the folder `out`, or go on with the run that is there. Gives the log, an entry for each epoch.

    Keywords such as `model`, `features`, `epochs` and `seed` override the file `config`, which overrides `preset`.
    """
    chosen = train_settings(preset, config, settings)
    device, opened, folder = resolve_device(device), open_store(store), Path(out)
    chosen = setup.complete(chosen, opened)
    setup.check_folder(folder)
    if tensorboard:
        import_extra("tensorboard", "tensorboard")
    with _exclusive_and_repeatable(folder, device):
        resuming = (folder / STATE).exists()
        if (folder / WEIGHTS).exists() and not resuming:
            raise InputError(
                f"{folder} holds a trained run without its {STATE}, so it cannot go on. Name another --out."
            )
        run, train_clips, val_clips = setup.open_run(folder, opened, chosen, device)
        torch.manual_seed(chosen.seed)
        model, read = run.model, Reader(functools.partial(run.read, opened))
        if not resuming:
            if chosen.glove:
                load_glove(chosen.glove, run.vocabulary, model.embedding)
            fit_normalizers(run, read, train_clips)
        model.to(device)
        trainer = Trainer(run, Split(run, read, train_clips), Split(run, read, val_clips))
        weights = sum(parameter.numel() for parameter in model.parameters())
        log.info(
            "%s on %s: %s words, %.1f million weights, %s",
            chosen.model,
            ", ".join(run.settings.features),
            f"{len(run.vocabulary):,}",
            weights / 1e6,
            device,
        )
        if resuming:
            trainer.resume()
            _publish(trainer)
            log.info("%s has done %d epochs already.", folder, len(trainer.history))
        entries = _epochs(trainer)
        for entry in _on_board(entries, folder / "tensorboard") if tensorboard else entries:
            log.info("%s", EPOCH_LINE.format(**entry) + ", kept" * entry["best"])
        return trainer.history
