"""One epoch, one validation, and the state that lets a killed run go on."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from caption.inference.search import beam_search
from caption.runs.run import STATE, Run
from caption.runs.tensors import Tensors, load_tensors, save_tensors
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.training.batches import Split
from caption.training.losses import teacher_loss, word_logits
from caption.training.self_critical import self_critical_loss
from featurize import Error

RATES = {"adam": 1e-3, "rmsprop": 2e-4, "adadelta": 1.0}


class Trainer:
    def __init__(self, run: Run, train: Split, val: Split) -> None:
        self.run, self.settings, self.model, self.train, self.val = run, run.settings, run.model, train, val
        # What is validated and kept: the model itself, or the moving average of its weights.
        self.kept = copy.deepcopy(self.model).requires_grad_(False) if self.settings.averaging else self.model
        self.scaler = torch.amp.GradScaler(enabled=run.mixed_precision)
        self.optimizer, self.steps = self._optimizer(), 0
        self.history: list[dict[str, Any]] = []

    def _optimizer(self) -> torch.optim.Optimizer:
        kind, parameters, decay = self.settings.optimizer, self.model.parameters(), self.settings.l2
        if kind == "adam":
            return torch.optim.Adam(parameters, weight_decay=decay, fused=True)
        return (torch.optim.RMSprop if kind == "rmsprop" else torch.optim.Adadelta)(parameters, weight_decay=decay)

    def rate(self, epoch: int) -> float:
        """Falls geometrically to the final rate, where there is one. Epochs count from 1."""
        first = self.settings.learning_rate or RATES[self.settings.optimizer]
        return first * ((self.settings.final_learning_rate or first) / first) ** (
            (epoch - 1) / max(1, self.settings.epochs - 1)
        )

    def restart_from(self, weights: Tensors) -> None:
        self.model.load_state_dict(weights)
        self.kept.load_state_dict(weights)
        self.optimizer = self._optimizer()

    def epoch(self, number: int, self_critical: bool) -> dict[str, float]:
        """All of an epoch's chance comes from the seed and its number, so a resumed run repeats an unbroken one."""
        random = np.random.default_rng([self.settings.seed, number])
        torch.manual_seed(random.integers(2**62))
        rate = self.settings.self_critical_rate if self_critical else self.rate(number)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.model.train()
        losses = []
        for batch in tqdm(
            self.train.shuffled(random, self_critical),
            f"Epoch {number}",
            leave=False,
            disable=None,
            unit=" batches",
        ):
            with self.run.autocast():
                loss = (
                    self_critical_loss(self.run, self.train, batch)
                    if self_critical
                    else teacher_loss(self.model, batch)
                )
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.gradient_clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self._average()
            losses.append(loss.detach())
        mean = float(torch.stack(losses).mean())
        if not np.isfinite(mean):
            raise Error(
                f"The loss became {mean} in epoch {number}. The best weights so far are kept. Train again in another"
                f" folder with a lower {'self_critical_rate' if self_critical else 'learning_rate'}."
            )
        return {"train_loss": mean, "learning_rate": rate}

    @torch.no_grad()
    def _average(self) -> None:
        self.steps += 1
        if self.kept is not self.model:
            decay = min(self.settings.averaging, self.steps / (self.steps + 9))  # forget the random start quickly
            for average, weight in zip(self.kept.parameters(), self.model.parameters()):
                average.lerp_(weight, 1 - decay)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Cross-entropy for each word, and the CIDEr of greedy captions."""
        model, greedy = self.kept.eval(), self.settings.search.model_copy(update={"beam": 1})
        total, words, captions = 0.0, 0, []
        for batch in self.val.in_order():
            with self.run.autocast():
                memory = model.encode(batch.inputs)
                total += float(
                    cross_entropy(word_logits(model, memory, batch.sentences), batch.sentences.targets, reduction="sum")
                )
                found = beam_search([(model, memory)], len(batch.clips), greedy)
            words += len(batch.sentences.targets)
            captions += [self.run.vocabulary.decode(best[0].words) if best else [] for best in found]
        return {"val_loss": total / words, "val_cider": cider(Corpus(captions, self.val.tokens)).score()}

    def save(self) -> None:
        tensors = {f"model/{key}": value for key, value in self.model.state_dict().items()}
        if self.kept is not self.model:
            tensors |= {f"kept/{key}": value for key, value in self.kept.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
        save_tensors(
            self.run.folder / STATE,
            tensors,
            history=self.history,
            steps=self.steps,
            scaler=self.scaler.state_dict(),
        )

    def resume(self) -> None:
        tensors, notes = load_tensors(self.run.folder / STATE)

        def under(prefix: str) -> Tensors:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        self.model.load_state_dict(under("model/"))
        self.kept.load_state_dict(under("kept/") or under("model/"))
        indices = {int(key.partition("/")[0]) for key in under("optimizer/")}
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": {i: under(f"optimizer/{i}/") for i in indices}}
        )
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.history, self.steps = notes["history"], notes["steps"]
