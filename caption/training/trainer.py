"""One epoch, one validation, and the state that lets a killed run go on."""

import copy
import math
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from caption.inference.search import beam_search
from caption.runs.log import SELF_CRITICAL, Epoch, Stage
from caption.runs.run import STATE, NotFiniteError, Run
from caption.runs.tensors import Tensors, first_not_finite, load_tensors, save_tensors
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.training.batches import Batch, CaptionDataset, Group
from caption.training.losses import teacher_forcing_loss, word_logits
from caption.training.self_critical import self_critical_loss
from featurize import Error
from featurize.engines.memory import is_out_of_memory
from featurize.engines.precision import true_float32
from featurize.errors import argument, some
from featurize.files.progress_bar import with_progress

DEFAULT_LEARNING_RATES = {"adam": 1e-3, "rmsprop": 2e-4, "adadelta": 1.0}
AVERAGING_WARMUP_STEPS = 9
SECONDS_BETWEEN_SAVES = 300  # within an epoch
WARMUP_SHARE = 0.05  # of a one-cycle schedule


class Validation(NamedTuple):
    loss: float  # cross-entropy for each word
    cider: float  # of greedy captions


class Unfinished(NamedTuple):
    """How far an epoch had come when its state was saved."""

    stage: Stage
    losses: Tensor  # of each batch that is done
    random_state: Tensors  # by device


def _random_state(device: torch.device) -> Tensors:
    state = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def _one_cycle(peak: float, final: float, progress: float) -> float:
    return float(np.interp(progress, [0, WARMUP_SHARE, 1], [0, peak, final]))


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


class Trainer:
    """`kept_model` is what is validated and kept: the model itself, or the moving average of its weights."""

    def __init__(self, run: Run, train: CaptionDataset, val: CaptionDataset) -> None:
        self.run = run
        self.train = train
        self.val = val
        self.settings = run.settings
        self.model = run.model
        self.kept_model = copy.deepcopy(self.model).requires_grad_(False) if self.settings.averaging else self.model
        self.scaler = torch.amp.GradScaler(enabled=run.mixed_precision and self.model.narrow_type() is torch.float16)
        self.optimizer = self._new_optimizer()
        self.steps = 0
        self.history: list[Epoch] = []
        self.unfinished: Unfinished | None = None

    def learning_rate(self, epoch: int, stage: Stage, share_done: float = 0.5) -> float:
        """The rate once this share of the epoch is done. Epochs count from 1.

        It decays exponentially from epoch to epoch, to the final rate where there is one. With the schedule
        "one-cycle" it changes at every step: it rises linearly, and then falls linearly to the final rate or to 0.
        """
        if stage == SELF_CRITICAL:
            return self.settings.self_critical_rate
        first = self.settings.learning_rate or DEFAULT_LEARNING_RATES[self.settings.optimizer]
        if self.settings.schedule == "one-cycle":
            progress = (epoch - 1 + share_done) / self.settings.epochs
            return _one_cycle(first, self.settings.final_learning_rate or 0, progress)
        final = self.settings.final_learning_rate or first
        progress = (epoch - 1) / max(1, self.settings.epochs - 1)
        return first * (final / first) ** progress

    def restart_from(self, weights: Tensors) -> None:
        self.model.load_state_dict(weights)
        self.kept_model.load_state_dict(weights)
        self.optimizer = self._new_optimizer()

    def train_epoch(self, epoch: int, stage: Stage) -> float:
        """Returns the mean loss. Raises Error if the loss or a weight is no longer finite.

        The epoch's random numbers come from the seed and its number, so a resumed run repeats an unbroken one.
        """
        random = np.random.default_rng([self.settings.seed, epoch])
        torch.manual_seed(random.integers(2**62))
        self.model.train()
        batches = self.train.shuffled(random, each_clip_once=stage == SELF_CRITICAL)
        losses = self._take_up_epoch(stage)
        last_save = time.monotonic()
        remaining = self.train.read_batches(batches[len(losses) :])
        for batch in with_progress(remaining, f"Epoch {epoch}", len(batches), "batches", done=len(losses)):
            for group in self.optimizer.param_groups:
                group["lr"] = self.learning_rate(epoch, stage, (len(losses) + 0.5) / len(batches))
            try:
                losses.append(self._step(batch, stage))
            except NotFiniteError as error:
                raise self._diverged(epoch, stage, f"{error} {self._at_batch(batch.clips)}") from error
            except (RuntimeError, MemoryError) as error:
                if is_out_of_memory(error):
                    raise self._out_of_memory() from error
                raise
            if time.monotonic() - last_save > SECONDS_BETWEEN_SAVES:
                self._check_finite(epoch, stage, losses, batches)
                self.save_state(Unfinished(stage, torch.stack(losses), _random_state(self.run.device)))
                last_save = time.monotonic()
        self._check_finite(epoch, stage, losses, batches)
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def validate(self) -> Validation:
        """Raises NotFiniteError, which names a clip on which the model overflows."""
        self.kept_model.eval()
        total_loss = 0.0
        words = 0
        captions = []
        batches = self.val.in_order()
        for batch in with_progress(self.val.read_batches(batches), "Validation", len(batches), "batches"):
            try:
                loss, batch_captions = self._validate_batch(batch)
            except NotFiniteError as error:
                raise NotFiniteError(
                    f"Validation clip {some(self._overflowing_clips(batch))}: {error}. Check that clip's features, or"
                    " train again in another folder with a lower learning_rate."
                ) from error
            total_loss += loss
            words += len(batch.sentences.targets)
            captions += batch_captions
        return Validation(total_loss / words, cider(Corpus(captions, self.val.tokens)).score())

    def save_state(self, unfinished: Unfinished | None = None) -> None:
        notes = {"history": self.history, "steps": self.steps, "scaler": self.scaler.state_dict()}
        tensors = self._state_tensors()
        if unfinished:
            notes["unfinished"] = unfinished.stage
            tensors |= {"unfinished/losses": unfinished.losses, **_prefixed("random", unfinished.random_state)}
        save_tensors(self.run.folder / STATE, tensors, **notes)

    def load_state(self) -> None:
        tensors, notes = load_tensors(self.run.folder / STATE)
        self.model.load_state_dict(_under("model", tensors))
        if self.kept_model is not self.model:
            self.kept_model.load_state_dict(_under("kept", tensors))
        optimizer_tensors = _under("optimizer", tensors)
        indices = {name.partition("/")[0] for name in optimizer_tensors}
        state = {int(index): _under(index, optimizer_tensors) for index in indices}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.history = notes["history"]
        self.steps = notes["steps"]
        if stage := notes.get("unfinished"):
            self.unfinished = Unfinished(stage, tensors["unfinished/losses"], _under("random", tensors))

    def is_within(self, stage: Stage) -> bool:
        """Whether the state that was loaded lies within an epoch of this stage."""
        return self.unfinished is not None and self.unfinished.stage == stage

    def _take_up_epoch(self, stage: Stage) -> list[Tensor]:
        """The losses of the batches that were done before a kill, with the random numbers set to go on from there."""
        unfinished = self.unfinished
        self.unfinished = None
        if unfinished is None or unfinished.stage != stage:
            return []
        torch.set_rng_state(unfinished.random_state["cpu"])
        if self.run.device.type == "cuda" and "cuda" in unfinished.random_state:
            torch.cuda.set_rng_state(unfinished.random_state["cuda"])
        return list(unfinished.losses.to(self.run.device))

    def _check_finite(self, epoch: int, stage: Stage, losses: list[Tensor], batches: list[list[Group]]) -> None:
        """It is not done at each step, because each look at a loss makes the GPU wait."""
        for loss, groups in zip(torch.stack(losses).tolist(), batches):
            if not math.isfinite(loss):
                clips = [group.clip for group in groups]
                raise self._diverged(epoch, stage, f"the loss is not finite {self._at_batch(clips)}")
        if name := first_not_finite(self._state_tensors()):
            raise self._diverged(epoch, stage, f"{name} is not finite")

    def _new_optimizer(self) -> torch.optim.Optimizer:
        parameters = self.model.trained_parameters()
        if self.settings.optimizer == "rmsprop":
            return torch.optim.RMSprop(parameters, weight_decay=self.settings.l2)
        if self.settings.optimizer == "adadelta":
            return torch.optim.Adadelta(parameters, weight_decay=self.settings.l2)
        return torch.optim.Adam(parameters, weight_decay=self.settings.l2, fused=True)

    def _step(self, batch: Batch, stage: Stage) -> Tensor:
        with self.run.computing():
            if stage == SELF_CRITICAL:
                loss = self_critical_loss(self.run, self.train, batch)
            else:
                loss = teacher_forcing_loss(self.model, batch, self.settings)
        self.optimizer.zero_grad()
        with true_float32():
            self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.trained_parameters(), self.settings.gradient_clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.steps += 1
        if self.kept_model is not self.model:
            self._update_average()
        return loss.detach()

    @torch.no_grad()
    def _update_average(self) -> None:
        warmup_decay = self.steps / (self.steps + AVERAGING_WARMUP_STEPS)  # forgets the random start quickly
        decay = min(self.settings.averaging, warmup_decay)
        for average, weight in zip(self.kept_model.trained_parameters(), self.model.trained_parameters()):
            average.lerp_(weight, 1 - decay)

    def _validate_batch(self, batch: Batch) -> tuple[float, list[list[str]]]:
        """The summed cross-entropy, and each clip's greedy caption."""
        greedy = self.run.settings.search.model_copy(update={"beam": 1})
        with self.run.computing():
            memory = self.kept_model.encode(batch.inputs)
            logits = word_logits(self.kept_model, memory, batch.sentences)
            loss = float(cross_entropy(logits, batch.sentences.targets, reduction="sum"))
            if not math.isfinite(loss):
                raise NotFiniteError("the loss is NaN or overflows")
            beams = beam_search([(self.kept_model, memory)], len(batch.clips), greedy)
        return loss, [self.run.vocabulary.decode(beam[0].words) if beam else [] for beam in beams]

    def _overflowing_clips(self, batch: Batch) -> list[str]:
        """One clip's NaN spreads to its whole batch, so each is tried alone."""
        overflowing = []
        for clip in batch.clips:
            try:
                self._validate_batch(self.val.alone(clip))
            except NotFiniteError:
                overflowing.append(clip)
        return [self.val.clips[clip].id for clip in overflowing or batch.clips]

    def _at_batch(self, clips: list[int]) -> str:
        return f"at the batch of {some(self.train.clips[clip].id for clip in clips)}"

    def _out_of_memory(self) -> Error:
        smaller = argument("batch_size", max(1, self.settings.batch_size // 2))
        return Error(
            f"A batch of {self.settings.batch_size} captions does not fit in the memory of the {self.run.device.type}"
            f" device. Train with smaller ones, as in {smaller}. If an epoch is done already, that needs a new folder."
        )

    def _diverged(self, epoch: int, stage: Stage, cause: str) -> Error:
        rate = "self_critical_rate" if stage == SELF_CRITICAL else "learning_rate"
        return Error(
            f"Training diverged in epoch {epoch}: {cause}. The best weights so far are kept."
            f" Train again in another folder with a lower {rate}."
        )

    def _state_tensors(self) -> Tensors:
        tensors = _prefixed("model", self.model.state_dict())
        if self.kept_model is not self.model:
            tensors |= _prefixed("kept", self.kept_model.state_dict())
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= _prefixed(f"optimizer/{index}", state)
        return tensors
