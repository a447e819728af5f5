"""The p-values of `compare`, against swapping the captions themselves and against the binomial distribution."""

import itertools

import pytest
from scipy.stats import binomtest

import caption


def reference(number):
    return f"the thing w{number} is here now"


def p_values(baseline, system, clips):
    references = {str(number): [reference(number)] for number in range(clips)}
    result = caption.compare({"baseline": baseline, "system": system}, references, meteor=False, bootstrap=1)
    return {metric: cell["p"] for metric, cell in result.systems["system"].items()}


def right_for(right, clips):
    return {str(number): reference(number) if number in right else "no idea" for number in range(clips)}


def test_few_clips_get_the_share_of_all_swaps():
    references = {str(number): [reference(number)] for number in range(4)}
    first = ["the thing w0 is", "thing", "w2 is here now", "the thing is here"]
    second = ["the thing w0 is here now", "the thing w1 is here", "w2 is", "thing w3 is here now"]
    gains = []
    for swapped in itertools.product([False, True], repeat=4):
        pairs = [pair[::-1] if swap else pair for swap, pair in zip(swapped, zip(first, second))]
        one, other = (caption.evaluate(dict(zip(references, side)), references, meteor=False) for side in zip(*pairs))
        gains.append({metric: abs(one[metric] - other[metric]) for metric in ("BLEU-4", "ROUGE-L", "CIDEr")})
    for metric, p in p_values(dict(zip(references, first)), dict(zip(references, second)), 4).items():
        assert p == sum(gain[metric] >= gains[0][metric] - 1e-12 for gain in gains) / 16


@pytest.mark.parametrize(("wins", "losses", "tolerance"), [(8, 0, 1e-12), (11, 5, 1e-12), (19, 11, 0.015)])
def test_wins_and_losses_of_one_size_give_the_sign_test(wins, losses, tolerance):
    system = right_for(range(wins), 40)
    baseline = right_for(range(wins, wins + losses), 40)
    expected = binomtest(wins, wins + losses).pvalue
    assert p_values(baseline, system, 40)["ROUGE-L"] == pytest.approx(expected, abs=tolerance)


def test_more_seeds_are_not_more_clips():
    assert set(p_values([right_for([], 5)] * 2, [right_for(range(5), 5)] * 3, 5).values()) == {2 / 2**5}
