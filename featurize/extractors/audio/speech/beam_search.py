"""Beam search for the texts of pieces of sound."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from featurize.extractors.audio.speech.decoder import Decoder
from featurize.extractors.audio.speech.special_tokens import SpecialTokens


class Hypothesis(NamedTuple):
    """Tokens of text, and the sum of their log-probabilities. That of a finished one includes the end token's."""

    tokens: list[int]
    log_probability: float

    @property
    def score(self) -> float:
        """The mean log-probability of a token."""
        return self.log_probability / (len(self.tokens) + 1)


class _Search:
    """That for one piece. It has ended when no beam is `live`."""

    def __init__(self, beams: int, max_tokens: int) -> None:
        self.beams = beams
        self.max_tokens = max_tokens
        self.live = [Hypothesis([], 0.0)]
        self.finished: list[Hypothesis] = []

    def step(self, log_probabilities: torch.Tensor, tokens: torch.Tensor, end: int) -> list[int]:
        """Takes each live beam's likeliest next tokens, as (beams, candidates). Returns the new beams' parents."""
        candidates = []
        for parent, beam in enumerate(self.live):
            for log_probability, token in zip(log_probabilities[parent].tolist(), tokens[parent].tolist()):
                candidates.append((beam.log_probability + log_probability, parent, token))
        candidates.sort(reverse=True)

        parents = []
        children = []
        for total, parent, token in candidates:
            if token == end:
                self.finished.append(Hypothesis(self.live[parent].tokens, total))
                continue
            parents.append(parent)
            children.append(Hypothesis([*self.live[parent].tokens, token], total))
            if len(children) == self.beams:
                break
        _, _, likeliest_token = candidates[0]
        has_ended = likeliest_token == end or len(children[0].tokens) >= self.max_tokens
        self.live = [] if has_ended else children
        return [] if has_ended else parents


def beam_search(
    decoder: Decoder, prompts: Sequence[list[int]], special: SpecialTokens, beams: int, max_tokens: Sequence[int]
) -> list[Hypothesis | None]:
    """For each piece the best text, or None if none comes to an end within its `max_tokens`."""
    suppressed = [token for token in special.suppressed or () if 0 <= token < special.end]
    searches = [_Search(beams, min(limit, decoder.max_length - len(prompts[0]))) for limit in max_tokens]
    decoder.restart(range(len(prompts)))
    fed = list(prompts)
    while fed:
        log_probabilities = decoder.feed(fed).log_softmax(-1)[:, : special.end + 1]  # (beams, tokens)
        log_probabilities[:, suppressed] = -math.inf
        best = log_probabilities.topk(min(beams, special.end) + 1)  # enough to go on with, even if one is the end
        best_values = best.values.cpu()
        best_tokens = best.indices.cpu()
        parents: list[int] = []
        first = 0
        for search in searches:
            if search.live:
                own = slice(first, first + len(search.live))
                parents += [first + parent for parent in search.step(best_values[own], best_tokens[own], special.end)]
                first = own.stop
        fed = [beam.tokens[-1:] for search in searches for beam in search.live]
        if fed:
            decoder.keep_beams(parents)
    return [max(search.finished, key=lambda hypothesis: hypothesis.score, default=None) for search in searches]
