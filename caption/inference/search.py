"""Beam search and sampling, for one model or for several that share a vocabulary."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from caption.models.base import Captioner
from caption.runs.settings import SearchSettings
from caption.text.vocabulary import END, PAD, START, UNWRITTEN

Encoded = Sequence[tuple[Captioner, Any]]  # each model, with its memory of the same clips


class Hypothesis(NamedTuple):
    words: list[int]
    score: float


def allowed(words: tuple[str, ...], settings: SearchSettings) -> bool:
    """Whether a sentence from elsewhere keeps the limits that a search does."""
    n = settings.no_repeat
    grams = [words[at : at + n] for at in range(len(words) - n + 1)] if n else []
    return settings.min_words <= len(words) <= settings.max_words and len(set(grams)) == len(grams)


class _Sentences:
    """`width` sentences for each clip, growing a word at a time."""

    def __init__(self, encoded: Encoded, clips: int, width: int, settings: SearchSettings) -> None:
        self.encoded, self.settings, device = encoded, settings, encoded[0][0].output.weight.device
        self.owner = torch.arange(clips, device=device).repeat_interleave(width)
        self.states = [model.start(memory, self.owner) for model, memory in encoded]
        self.words = torch.full((clips * width, 1), START, device=device)

    def next_words(self) -> Tensor:
        """Log-probabilities (sentences, vocabulary): the models' mean, and minus infinity for what is not allowed."""
        each = []
        for index, (model, memory) in enumerate(self.encoded):
            hidden, self.states[index], _ = model.step(memory, self.owner, self.states[index], self.words[:, -1])
            each.append(model.logits(hidden).float().log_softmax(1))
        scores = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        length, n, ending = self.words.shape[1] - 1, self.settings.no_repeat, scores[:, END].clone()
        scores[:, [*UNWRITTEN, END]] = -torch.inf
        if length >= self.settings.max_words:
            scores[:] = -torch.inf
        elif n and length >= n:
            grams = self.words[:, 1:].unfold(1, n, 1)
            repeats = (grams[..., :-1] == self.words[:, None, length + 2 - n :]).all(2)
            scores.scatter_(1, grams[..., -1].masked_fill(~repeats, PAD), -torch.inf)
        stuck = scores.amax(1).isinf()
        scores[:, END] = ending if length >= self.settings.min_words else ending.masked_fill(~stuck, -torch.inf)
        return scores

    def extend(self, kept: Tensor, words: Tensor) -> None:
        self.owner, self.words = self.owner[kept], torch.cat([self.words[kept], words[:, None]], 1)
        self.states = [tuple(part[kept] for part in state) for state in self.states]


def _until_end(words: list[int]) -> list[int]:
    return words[1 : words.index(END)]


@torch.no_grad()
def beam_search(encoded: Encoded, clips: int, settings: SearchSettings) -> list[list[Hypothesis]]:
    """Each clip's sentences, best first. A finished sentence keeps its place in the beam, so beam 1 is greedy."""
    beam = settings.beam
    sentences = _Sentences(encoded, clips, beam, settings)
    totals = torch.full((clips, beam), -torch.inf, device=sentences.words.device)
    totals[:, 0] = 0
    ended = totals.isinf().flatten()
    while not ended.all():
        scores = sentences.next_words().masked_fill_(ended[:, None], -torch.inf)
        scores[ended, END] = 0
        totals, choices = (totals.view(-1, 1) + scores).view(clips, -1).topk(beam)
        first = beam * torch.arange(clips, device=totals.device)[:, None]
        words = (choices % scores.shape[1]).masked_fill(totals.isinf(), END).flatten()
        sentences.extend((first + choices // scores.shape[1]).flatten(), words)
        ended = words == END
    found = []
    for rows, scores_of_clip in zip(sentences.words.view(clips, beam, -1).tolist(), totals.tolist()):
        real = [(_until_end(row), total) for row, total in zip(rows, scores_of_clip) if total > -math.inf]
        ranked = (Hypothesis(row, total / (len(row) + 1) ** settings.length_penalty) for row, total in real)
        found.append(sorted(ranked, key=lambda hypothesis: -hypothesis.score))
    return found


@torch.no_grad()
def sample(encoded: Encoded, chance: Tensor, settings: SearchSettings) -> list[list[list[int]]]:
    """Sentences for each clip. `chance`, (clips, sentences, max_words + 1) and uniform, decides every draw."""
    clips, width, _ = chance.shape
    sentences = _Sentences(encoded, clips, width, settings)
    chance = chance.flatten(0, 1).to(sentences.words.device)
    found: dict[int, list[int]] = {}
    alive = torch.arange(clips * width, device=chance.device)
    while len(alive):
        cumulative = (sentences.next_words() / settings.temperature).softmax(1).cumsum(1)
        drawn = chance[alive, sentences.words.shape[1] - 1].clamp(1e-7, 1) * cumulative[:, -1]
        words = torch.searchsorted(cumulative, drawn[:, None])[:, 0]
        going_on = words != END
        found.update(zip(alive[~going_on].tolist(), sentences.words[~going_on, 1:].tolist()))
        sentences.extend(going_on, words[going_on])
        alive = alive[going_on]
    return [[found[clip * width + index] for index in range(width)] for clip in range(clips)]
