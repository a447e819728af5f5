"""METEOR's Java process under other locales, threads and forks."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import caption
from caption.text.metrics import meteor
from test_caption.scoring.test_evaluation import PREDICTED, REFERENCES
from test_caption.stores import beside_a_forked_child

pytestmark = pytest.mark.needs("java")


@pytest.fixture(autouse=True)
def without_paraphrases(monkeypatch):
    """A Java process of the test's own, which does not spend many seconds on reading the table of paraphrases."""
    start = subprocess.Popen

    def start_with_exact_matches(command, **options):
        matchers = ["-m", "exact", "-w", "1.0"] if "-stdio" in command else []
        return start([*command, *matchers], **options)

    monkeypatch.setattr(subprocess, "Popen", start_with_exact_matches)
    monkeypatch.setattr(meteor, "_server", meteor._Server())
    yield
    meteor._server.stop()


def score(predicted=PREDICTED):
    return caption.evaluate(predicted, REFERENCES, meteor=True)["METEOR"]


def test_a_locale_with_decimal_commas(monkeypatch):
    expected = score()
    meteor._server.stop()
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language.format=fr -Duser.country.format=FR")
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE -Duser.region=DE")
    assert 0 < score() == expected < 1


def test_threads_get_their_own_scores():
    systems = [PREDICTED | {"1": " ".join(PREDICTED["1"].split()[:length])} for length in range(1, 6)] * 8
    alone = list(map(score, systems))
    assert len(set(alone)) == 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, systems)) == alone


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_java_alone():
    expected = [score()] * 30
    assert beside_a_forked_child(lambda: [score() for _ in range(30)]) == (expected, expected)
