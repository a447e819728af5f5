"""Minimum Bayes risk decoding: the sentence with the highest expected CIDEr against likely references."""

from collections.abc import Sequence

import numpy as np
import torch

from caption.inference.search import Ensemble, beam_search, keeps_limits, sample
from caption.runs.batching import ClipFeatures
from caption.runs.run import Run
from caption.runs.settings import SearchSettings
from caption.text.metrics.pairwise_cider import PairwiseCider
from caption.text.tokens import Tokens

RETRIEVED_CAPTIONS = 600
Ranking = list[tuple[Tokens, float]]  # sentences with their scores, best first


class Consensus:
    """Gathers one clip's candidates, and the weighted pseudo-references that stand in for its unknown captions."""

    def __init__(self) -> None:
        self.candidates: list[Tokens] = []
        self.pseudo_references: dict[Tokens, float] = {}

    def add_pseudo_reference(self, sentence: Tokens, weight: float) -> None:
        self.pseudo_references[sentence] = self.pseudo_references.get(sentence, 0) + weight

    def add_retrieved(self, run: Run, clip_id: str | None, inputs: ClipFeatures, search: SearchSettings) -> None:
        """The training captions nearest to the clip are pseudo-references, and candidates too."""
        if run.retriever is None or not search.retrieved_share:
            return
        indices, weights = run.retriever.nearest(clip_id, inputs, RETRIEVED_CAPTIONS)
        for index, weight in zip(indices, search.retrieved_share * weights):
            sentence = tuple(run.tokenizer.split(run.retriever.texts[index]))
            self.add_pseudo_reference(sentence, weight)
            if keeps_limits(sentence, search):
                self.candidates.append(sentence)

    def ranking(self, pairwise_cider: PairwiseCider) -> Ranking:
        candidates = list(dict.fromkeys(self.candidates))
        weights = np.array(list(self.pseudo_references.values()))
        expected = pairwise_cider(candidates, list(self.pseudo_references)) @ (weights / weights.sum())
        return [(candidates[index], float(expected[index])) for index in np.argsort(-expected, kind="stable")]


def add_samples(
    consensuses: Sequence[Consensus], run: Run, member: Ensemble, count: int, seed: int, search: SearchSettings
) -> None:
    """One run's samples for each clip are pseudo-references and candidates. Its beam adds more candidates."""
    clips = len(consensuses)
    # Every clip gets the same random numbers, so that its caption depends on nothing but itself.
    uniform_noise = torch.rand(count, search.max_words + 1, generator=torch.Generator().manual_seed(seed))
    samples = sample(member, uniform_noise.expand(clips, -1, -1), search)
    beams = beam_search(member, clips, search)
    retrieved_share = search.retrieved_share if run.retriever else 0
    for consensus, own_samples, beam in zip(consensuses, samples, beams):
        for words in own_samples:
            sentence = tuple(run.vocabulary.decode(words))
            consensus.add_pseudo_reference(sentence, (1 - retrieved_share) / count)
            consensus.candidates.append(sentence)
        consensus.candidates += [tuple(run.vocabulary.decode(hypothesis.words)) for hypothesis in beam]
