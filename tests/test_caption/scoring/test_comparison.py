"""`compare` and its tables."""

import csv
import io

import pytest

import caption
from test_caption.stores import import_store, make_rows

REFERENCES = {str(n): [f"the thing w{n} is here now", f"thing w{n} is here", f"w{n} is here"] for n in range(40)}
WEAK = dict.fromkeys(REFERENCES, "the thing")
BETTER = {clip_id: f"thing w{clip_id}" for clip_id in REFERENCES}
HOSTILE_NAME = "=same_|<b>"


@pytest.fixture(scope="module")
def comparison():
    return caption.compare({"weak": WEAK, HOSTILE_NAME: WEAK, "better": BETTER}, REFERENCES, meteor=False)


def test_gains(comparison):
    baseline = comparison.systems["weak"]["ROUGE-L"]["score"]
    cell = comparison.systems["better"]["ROUGE-L"]
    assert cell["P"] == pytest.approx(cell["score"] / baseline - 1)
    assert cell["R"] == pytest.approx((cell["score"] - baseline) / (comparison.human["ROUGE-L"] - baseline))
    assert cell["p"] < 0.01
    assert comparison.systems[HOSTILE_NAME]["CIDEr"]["p"] == 1


def test_names_stay_text_in_every_table(comparison):
    rows = csv.DictReader(io.StringIO(comparison.table("csv")))
    assert {row["system"] for row in rows} == {"weak", "'" + HOSTILE_NAME, "better"}
    assert r"=same\_\|\<b\>" in comparison.table("markdown")
    assert r"=same\_" in comparison.table("latex")
    assert "Human" in comparison.table()


def test_a_list_is_of_seeds_or_of_captions(comparison):
    captions = [caption.Caption(clip_id, text) for clip_id, text in BETTER.items()]
    systems = caption.compare({"seeds": [WEAK, captions], "one": captions}, REFERENCES, meteor=False).systems
    weak, better = (comparison.systems[name]["CIDEr"]["score"] for name in ("weak", "better"))
    assert systems["seeds"]["CIDEr"]["score"] == pytest.approx((weak + better) / 2)
    assert systems["one"]["CIDEr"]["score"] == better


def test_a_list_of_runs_and_files(small, tmp_path):
    path = tmp_path / "predictions.json"
    path.write_text(caption.to_json(caption.load(small.run).decode(small.store)))
    result = caption.compare([small.run, path], store=small.store, baseline=path, meteor=False)
    assert result.systems[str(small.run)]["CIDEr"]["P"] == 0


@pytest.mark.parametrize("baseline", ["all", "most"])
def test_clips_that_lack_one_systems_feature_are_left_out_whichever_is_the_baseline(tmp_path, baseline):
    store = import_store(tmp_path / "store")
    import_store(store, {clip_id: rows for clip_id, rows in make_rows().items() if clip_id != "c20"}, feature="most")
    most = {f"c{number}": "a ball" for number in range(15, 20)}
    systems = {"all": most | {"c20": "a ball"}, "most": most}
    assert caption.compare(systems, store=store, baseline=baseline, meteor=False).clips == 5
