"""Tokens and scores against pycocoevalcap."""

import csv
import io
import json
import re

import numpy as np
import pytest
from making import run
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import caption
import featurize
from caption.scoring.evaluation import tallies
from caption.text.metrics import meteor
from caption.text.metrics.pairwise_cider import Utility
from caption.text.tokens import detokenize, tokenize

PREDICTED = {"1": "a man plays a guitar", "2": "a cat is on the sofa"}
REFERENCES = {
    "1": ["a man is playing a guitar", "a person plays music"],
    "2": ["a cat sleeps on the sofa", "the cat is sleeping"],
}


def coco_tokens(texts):
    return [
        found[0] for found in PTBTokenizer().tokenize({n: [{"caption": text}] for n, text in enumerate(texts)}).values()
    ]


def coco_scores(candidates, references):
    ours, theirs = {n: [text] for n, text in enumerate(candidates)}, dict(enumerate(references))
    scores, by_clip = Bleu().compute_score(theirs, ours, verbose=0)
    found = {f"BLEU-{n + 1}": (scores[n], by_clip[n]) for n in range(4)}
    return found | {
        "ROUGE-L": Rouge().compute_score(theirs, ours),
        "CIDEr": Cider().compute_score(theirs, ours),
    }


def random_corpus(seed):
    random = np.random.default_rng(seed)

    def sentence():
        return random.choice(list("abcdef"), random.integers(0, 12)).tolist()

    return [sentence() for _ in range(12)], [[sentence() for _ in range(random.integers(1, 5))] for _ in range(12)]


@pytest.mark.parametrize("seed", range(20))
def test_equal_on_the_same_tokens(seed):
    candidates, references = random_corpus(seed)
    theirs = coco_scores(list(map(" ".join, candidates)), [list(map(" ".join, group)) for group in references])
    for metric, tally in tallies(candidates, references).items():
        assert tally.score() == pytest.approx(theirs[metric][0], abs=1e-9)
        np.testing.assert_allclose(tally.by_clip(), theirs[metric][1], atol=1e-9)
    utility = Utility(references, end=())
    np.testing.assert_allclose(
        [utility([c], r).mean() for c, r in zip(candidates, references)], theirs["CIDEr"][1], atol=1e-9
    )


def test_the_reward_minds_the_ending():
    references = [
        [["a", "man", "is", "playing", "a", "guitar"]],
        [["a", "man", "is", "playing"]],
        [["a", "dog"]],
    ]
    broken, whole = Utility(references)(
        [["a", "man", "is", "playing", "a"], ["a", "man", "is", "playing"]], references[1]
    )
    assert whole > 1.5 * broken


def test_tokens():
    text = "A man's well-known dog (a pug) can't bark, e.g. at 3.5 mph... \"Really?!\" He's gonna go."
    expected = "a man 's well-known dog -lrb- a pug -rrb- ca n't bark e.g. at 3.5 mph really ?! he 's gon na go"
    assert tokenize(text) == expected.split()
    assert detokenize(tokenize("The man's dog (a pug) isn't here")) == "the man's dog (a pug) isn't here"
    assert tokenize("a\r\nb\rc") == ["a", "b", "c"]


def every_caption(data):
    files = [path for path in sorted((data / "annotations").glob("*/*")) if path.name != "youtube_mapping.txt"]
    return [
        " ".join(text.split()) for path in files for texts in featurize.read_references(path).values() for text in texts
    ]


@pytest.mark.needs("java")
def test_tokens_of_every_caption(data):
    texts = every_caption(data)
    same = np.mean([" ".join(tokenize(text)) == theirs for text, theirs in zip(texts, coco_tokens(texts), strict=True)])
    print(f"{same:.5%} of {len(texts):,} captions")
    assert len(texts) > 300_000 and same >= 0.999


@pytest.mark.needs("java")
def test_equal_from_raw_text(data):
    groups = list(featurize.read_references(data / "annotations/msvd/corpus_val.csv").values())
    tokens = iter(coco_tokens([" ".join(text.split()) for group in groups for text in group]))
    theirs = [[next(tokens) for _ in group] for group in groups]
    ours = caption.evaluate(
        {str(n): g[0] for n, g in enumerate(groups)},
        {str(n): g[1:] for n, g in enumerate(groups)},
        meteor=False,
    )
    for metric, (score, _) in coco_scores([group[0] for group in theirs], [group[1:] for group in theirs]).items():
        assert ours[metric] == pytest.approx(score, abs=1e-4)


@pytest.mark.needs("java")
def test_published_predictions(data):
    lines = (data / "scn/youtube2text_scn_test.txt").read_text().splitlines()
    predicted = {f"vid{1301 + number}": line for number, line in enumerate(lines)}
    found = caption.evaluate(predicted, data / "annotations/msvd/sents_test_lc_nopunc.txt", meteor=True, bootstrap=200)
    for metric, published in {
        "BLEU-4": 0.510957,
        "METEOR": 0.335409,
        "ROUGE-L": 0.705537,
        "CIDEr": 0.776731,
    }.items():
        assert found[metric] == pytest.approx(published, abs=1e-6)
        assert (
            published * 0.8
            < found["intervals"][metric][0]
            < published
            < found["intervals"][metric][1]
            < published * 1.2
        )


def test_without_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "p.json").write_text(
        json.dumps([{"image_id": int(key), "caption": text} for key, text in PREDICTED.items()])
    )
    (tmp_path / "r.json").write_text(json.dumps(REFERENCES))
    result = run("caption", "evaluate", tmp_path / "p.json", "--references", tmp_path / "r.json", "--json")
    found = json.loads(result.stdout)
    assert found["CIDEr"] == pytest.approx(2.476297, abs=1e-6) and found["clips"] == 2 and "METEOR" not in found
    assert result.stderr.strip() == meteor.ADVICE
    table = run(
        "caption",
        "evaluate",
        tmp_path / "p.json",
        "--references",
        tmp_path / "r.json",
        "--human",
        "--per-clip",
        "--bootstrap",
    )
    assert re.search(r"ROUGE-L +0\.7744", table.stdout)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "0 predictions"),
        (["1"], "1 clips have no prediction"),
        (["1", "2", "2"], "more than one"),
        (["1", "2", "3"], "1 ids are unknown"),
    ],
)
def test_predictions_that_do_not_line_up(tmp_path, entries, message):
    (tmp_path / "p.json").write_text(json.dumps([{"image_id": key, "caption": "a"} for key in entries]))
    with pytest.raises(featurize.InputError, match=message):
        caption.evaluate(tmp_path / "p.json", REFERENCES, meteor=False)


def test_overlap_subsets_and_one_clip(tmp_path):
    (tmp_path / "p.json").write_text('[{"image_id": "1", "caption": "a man"}, {"image_id": "9", "caption": "a"}]')
    (tmp_path / "r.json").write_text(json.dumps(REFERENCES))
    result = run(
        "caption",
        "evaluate",
        tmp_path / "p.json",
        "--references",
        tmp_path / "r.json",
        "--overlap",
        "--no-meteor",
        "--json",
    )
    assert json.loads(result.stdout)["clips"] == 1 and "CIDEr needs a corpus" in result.stderr
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf2\r\n\r\n")
    assert list(
        caption.evaluate(PREDICTED, REFERENCES, ids=tmp_path / "ids.txt", per_clip=True, meteor=False)["per_clip"]
    ) == ["2"]


def test_human_and_single_reference_scores():
    def score(predicted, k):
        return caption.evaluate(predicted, {key: [texts[k]] for key, texts in REFERENCES.items()}, meteor=False)[
            "CIDEr"
        ]

    found = caption.evaluate(PREDICTED, REFERENCES, human=True, single_reference=True, meteor=False)
    assert found["human"]["CIDEr"] == pytest.approx(
        np.mean([score({key: t[k] for key, t in REFERENCES.items()}, 1 - k) for k in (0, 1)])
    )
    each = [score(PREDICTED, k) for k in (0, 1)]
    assert found["single_reference"]["CIDEr"] == pytest.approx({"mean": np.mean(each), "std": np.std(each)})


def test_compare():
    references = {str(n): [f"the thing w{n} is here now", f"thing w{n} is here", f"w{n} is here"] for n in range(40)}
    weak = dict.fromkeys(references, "the thing")
    systems = {"weak": weak, "=same_|<b>": weak, "better": {key: f"thing w{key}" for key in references}}
    found = caption.compare(systems, references, meteor=False)
    base, cell = (found.systems[name]["ROUGE-L"] for name in ("weak", "better"))
    assert cell["P"] == pytest.approx(cell["score"] / base["score"] - 1)
    assert cell["R"] == pytest.approx((cell["score"] - base["score"]) / (found.human["ROUGE-L"] - base["score"]))
    assert cell["p"] < 0.01 and found.systems["=same_|<b>"]["CIDEr"]["p"] == 1
    assert {row["system"] for row in csv.DictReader(io.StringIO(found.table("csv")))} == {
        "weak",
        "'=same_|<b>",
        "better",
    }
    assert (
        r"=same\_\|\<b\>" in found.table("markdown") and r"=same\_" in found.table("latex") and "Human" in found.table()
    )
