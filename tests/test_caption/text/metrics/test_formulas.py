"""BLEU, ROUGE-L and CIDEr against pycocoevalcap."""

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from caption.scoring.scorer import compute_metrics
from caption.text.metrics.pairwise_cider import PairwiseCider


def coco_scores(candidates, references):
    """For each metric, the corpus's score and each clip's."""
    pair = dict(enumerate(references)), {number: [text] for number, text in enumerate(candidates)}
    bleu = zip(*Bleu().compute_score(*pair, verbose=0))
    scores = {f"BLEU-{order}": own for order, own in enumerate(bleu, 1)}
    return scores | {"ROUGE-L": Rouge().compute_score(*pair), "CIDEr": Cider().compute_score(*pair)}


@pytest.mark.parametrize("seed", range(20))
def test_equal_on_the_same_tokens(seed):
    random = np.random.default_rng(seed)

    def sentences(count):
        return [random.choice(list("abcdef"), random.integers(0, 12)).tolist() for _ in range(count)]

    candidates = sentences(12)
    references = [sentences(random.integers(1, 5)) for _ in candidates]
    expected = coco_scores(list(map(" ".join, candidates)), [list(map(" ".join, group)) for group in references])
    for metric, statistics in compute_metrics(candidates, references).items():
        score, by_clip = expected[metric]
        assert statistics.score() == pytest.approx(score, abs=1e-9)
        np.testing.assert_allclose(statistics.by_clip(), by_clip, atol=1e-9)

    pairwise = PairwiseCider(references, end=())
    means = [pairwise([candidate], group).mean() for candidate, group in zip(candidates, references)]
    np.testing.assert_allclose(means, expected["CIDEr"][1], atol=1e-9)


def test_pairwise_cider_minds_the_ending():
    whole = "a man is playing".split()
    pairwise = PairwiseCider([["a man is playing a guitar".split()], [whole], [["a", "dog"]]])
    broken_score, whole_score = pairwise([[*whole, "a"], whole], [whole])
    assert whole_score > 1.5 * broken_score
