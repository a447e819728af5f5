"""Decide from the log what a run does next, and which epoch's weights it keeps."""

from caption.runs.log import SELF_CRITICAL, TEACHER, Epoch, Stage
from caption.runs.settings import OptimizerSettings

STEADY_CIDER_CLIPS = 200  # with fewer validation clips, CIDEr is too noisy to choose an epoch by


def next_stage(history: list[Epoch], settings: OptimizerSettings) -> Stage | None:
    """Teacher forcing until its epochs or its patience end, then the self-critical epochs, and then None."""
    self_critical_done = sum(epoch["stage"] == SELF_CRITICAL for epoch in history)
    epochs_since_best = next((age for age, epoch in enumerate(reversed(history)) if epoch["best"]), 0)
    has_patience = settings.patience is None or epochs_since_best < settings.patience
    if not self_critical_done and len(history) < settings.epochs and has_patience:
        return TEACHER
    if self_critical_done < settings.self_critical_epochs:
        return SELF_CRITICAL
    return None


def stopped_early(history: list[Epoch], settings: OptimizerSettings) -> bool:
    """Whether only more patience would let the run go on."""
    patient = settings.model_copy(update={"patience": None})
    return next_stage(history, settings) is None and next_stage(history, patient) is not None


def _criterion(settings: OptimizerSettings, stage: Stage, val_clips: int) -> str:
    if settings.select != "auto":
        return settings.select
    if val_clips >= STEADY_CIDER_CLIPS:
        return "cider"
    # Self-critical training makes the loss worse by design, so on a small set its last epoch is taken.
    return "loss" if stage == TEACHER else "last"


def _cider_then_loss(epoch: Epoch) -> tuple[float, float]:
    return epoch["val_cider"], -epoch["val_loss"]


def is_best(epoch: Epoch, history: list[Epoch], settings: OptimizerSettings, val_clips: int) -> bool:
    """Whether this epoch's weights replace those that were kept from `history`."""
    criterion = _criterion(settings, epoch["stage"], val_clips)
    if criterion == "loss":
        return all(epoch["val_loss"] < earlier["val_loss"] for earlier in history)
    if criterion == "cider":
        return all(_cider_then_loss(epoch) >= _cider_then_loss(earlier) for earlier in history)
    return True
