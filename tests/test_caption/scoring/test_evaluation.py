"""`evaluate`: its scores, and the predictions and references that it takes."""

import dataclasses
import json
import re
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from making import run

import caption
import featurize
from caption.text.metrics.meteor import INSTALL_ADVICE
from featurize import InputError
from test_caption.stores import import_store, make_clips, make_rows
from test_caption.text.metrics.test_formulas import coco_scores
from test_caption.text.test_tokens import coco_tokens

PREDICTED = {"1": "a man plays a guitar", "2": "a cat is on the sofa"}
REFERENCES = {
    "1": ["a man is playing a guitar", "a person plays music"],
    "2": ["a cat sleeps on the sofa", "the cat is sleeping"],
}


def write_predictions(folder, pairs):
    path = folder / "predictions.json"
    path.write_text(json.dumps([{"image_id": clip_id, "caption": text} for clip_id, text in pairs]))
    return path


def write_references(folder, references=REFERENCES):
    path = folder / "references.json"
    path.write_text(json.dumps(references))
    return path


def evaluate(*arguments, **options):
    return caption.evaluate(*arguments, meteor=False, **options)


@pytest.mark.needs("java")
def test_equal_to_pycocoevalcap_from_raw_text(data):
    groups = list(featurize.read_references(data / "annotations/msvd/corpus_val.csv").values())
    tokens = iter(coco_tokens([" ".join(text.split()) for group in groups for text in group]))
    tokenized = [[next(tokens) for _ in group] for group in groups]
    expected = coco_scores([group[0] for group in tokenized], [group[1:] for group in tokenized])
    scores = evaluate(dict(enumerate(group[0] for group in groups)), dict(enumerate(group[1:] for group in groups)))
    for metric, (score, _) in expected.items():
        assert scores[metric] == pytest.approx(score, abs=1e-4)


@pytest.mark.needs("java")
def test_published_predictions(data):
    lines = (data / "scn/youtube2text_scn_test.txt").read_text().splitlines()
    predicted = {f"vid{number}": line for number, line in enumerate(lines, 1301)}
    scores = caption.evaluate(predicted, data / "annotations/msvd/sents_test_lc_nopunc.txt", meteor=True, bootstrap=200)
    published = {"BLEU-4": 0.510957, "METEOR": 0.335409, "ROUGE-L": 0.705537, "CIDEr": 0.776731}
    for metric, score in published.items():
        low, high = scores["intervals"][metric]
        assert scores[metric] == pytest.approx(score, abs=1e-6)
        assert 0.8 * score < low < score < high < 1.2 * score


def test_without_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    predictions = write_predictions(tmp_path, [(int(clip_id), text) for clip_id, text in PREDICTED.items()])
    command = ["caption", "evaluate", predictions, "--references", write_references(tmp_path)]
    result = run(*command, "--json")
    scores = json.loads(result.stdout)
    assert scores["CIDEr"] == pytest.approx(2.476297, abs=1e-6)
    assert "METEOR" not in scores
    assert result.stderr.strip() == INSTALL_ADVICE
    table = run(*command, "--human", "--per-clip", "--bootstrap", "--single-reference").stdout
    assert re.search(r"ROUGE-L +0\.7744", table)


def test_scoring_a_file_loads_no_pytorch(small, tmp_path):
    predictions = write_predictions(tmp_path, [(clip.id, "a ball") for clip in make_clips()[15:]])
    command = ["compare", str(predictions), "--store", str(small.store), "--no-meteor"]
    code = f"import sys, caption.cli; caption.cli.main({command}, standalone_mode=False); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1] == "False"


def test_every_form_of_predictions_scores_alike(tmp_path):
    table = tmp_path / "predictions.CSV"
    table.write_bytes(
        b"\xef\xbb\xbfMine\r\n\r\n Caption;ID\r\na man plays a guitar;1\r\n;\r\na cat is on the sofa;2\r\n"
    )
    forms = [
        write_predictions(tmp_path, PREDICTED.items()),
        table,
        [caption.Caption(clip_id, text) for clip_id, text in PREDICTED.items()],
        [{"image_id": clip_id, "caption": text} for clip_id, text in PREDICTED.items()],
    ]
    assert [evaluate(form, REFERENCES) for form in forms] == [evaluate(PREDICTED, REFERENCES)] * len(forms)


@pytest.mark.parametrize(
    ("text", "message"),
    [("clip,text\n1,a\n", "no header"), ("id,caption\n1,a dog, running\n", "line 2 has more cells")],
)
def test_a_table_that_cannot_be_read(tmp_path, text, message):
    (tmp_path / "predictions.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "predictions.csv", REFERENCES)


def test_a_run_scores_as_its_captions_do(small):
    captions = caption.load(small.run).decode(small.store, "val")
    expected = evaluate(captions, store=small.store, split="val")
    references = {clip.id: clip.captions for clip in make_clips() if clip.split == "val"}
    assert evaluate(small.run, store=small.store, split="val") == expected
    assert evaluate(small.run, references, store=small.store, split="val") == expected
    assert evaluate(str(small.run), store=small.store, split="all")["clips"] == 21
    with pytest.raises(InputError, match="name the `store=`"):
        evaluate(small.run, references)


@pytest.mark.parametrize(
    ("ids", "message"),
    [("", "0 predictions"), ("1", "no prediction for 1 clip"), ("122", "more than one"), ("123", "1 unknown id")],
)
def test_predictions_that_do_not_line_up(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_predictions(tmp_path, [(clip_id, "a") for clip_id in ids]), REFERENCES)


def test_overlap_and_one_clip(tmp_path):
    predictions = write_predictions(tmp_path, [("1", "a man"), ("9", "a")])
    options = ["--references", write_references(tmp_path), "--overlap", "--no-meteor", "--json"]
    result = run("caption", "evaluate", predictions, *options)
    assert json.loads(result.stdout)["clips"] == 1
    assert "Scores of a subset" in result.stderr
    assert "CIDEr needs a corpus" in result.stderr


def test_an_empty_prediction_is_scored_with_a_warning(tmp_path):
    predictions = write_predictions(tmp_path, [("1", "a man"), ("2", " . ")])
    result = run("caption", "evaluate", predictions, "--references", write_references(tmp_path), "--no-meteor")
    assert "no word for 1 clip (2)" in result.stderr


def test_a_list_of_ids(tmp_path):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf2\r\n\r\n")
    assert list(evaluate(PREDICTED, REFERENCES, ids=tmp_path / "ids.txt", per_clip=True)["per_clip"]) == ["2"]


@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_part_of_a_split_is_never_scored_in_silence(tmp_path, command):
    store = import_store(tmp_path / "store")
    part = ["c15", "c16"]
    predictions = write_predictions(tmp_path, [(clip_id, "a ball") for clip_id in part])
    arguments = ["caption", command, predictions, "--store", store, "--no-meteor"]
    assert "no prediction for 4 clips" in run(*arguments, status=2).stderr

    import_store(store, {clip_id: make_rows()[clip_id] for clip_id in part}, feature="unfinished")
    assert re.search("Warning: Not scored.* 4 of 6 clips", run(*arguments).stderr)
    assert "has in its test split" in run(*arguments, "--split", "val", status=2).stderr


def test_human_and_single_reference_scores():
    def reference(index):
        return {clip_id: texts[index] for clip_id, texts in REFERENCES.items()}

    scores = evaluate(PREDICTED, REFERENCES, human=True, single_reference=True)
    left_out = [evaluate(reference(index), reference(1 - index))["CIDEr"] for index in (0, 1)]
    single = [evaluate(PREDICTED, reference(index))["CIDEr"] for index in (0, 1)]
    assert scores["human"]["CIDEr"] == pytest.approx(np.mean(left_out))
    assert scores["single_reference"]["CIDEr"] == pytest.approx({"mean": np.mean(single), "std": np.std(single)})


def test_chinese_scores_by_characters_or_by_the_users_words():
    predicted = {"1": "小狗 在跑", "2": "男人 唱歌"}
    references = {"1": "小猫 在跑。", "2": "女人 唱歌。"}
    assert evaluate(predicted, references)["BLEU-1"] == pytest.approx(3 / 4)
    assert evaluate(predicted, references, segmented=True)["BLEU-1"] == pytest.approx(1 / 2)
    assert "METEOR" not in caption.evaluate(predicted, references)


def test_both_spellings_of_an_accent_are_one_word():
    references = {"1": "một con chó", "2": "개가 달린다"}
    decomposed = {clip_id: unicodedata.normalize("NFD", text) for clip_id, text in references.items()}
    assert evaluate(decomposed, references)["ROUGE-L"] == pytest.approx(1)


def test_vatex_references_are_in_the_predictions_language(tmp_path):
    entries = [
        {"videoID": "aaaaaaaaaaa_000001_000011", "enCap": ["a dog runs"], "chCap": ["一只狗在跑"]},
        {"videoID": "bbbbbbbbbbb_000001_000011", "enCap": ["a man sings"], "chCap": ["男人在唱歌"]},
    ]
    references = write_references(tmp_path, entries)
    for key in ("enCap", "chCap"):
        predictions = write_predictions(tmp_path, [(entry["videoID"], entry[key][0]) for entry in entries])
        assert evaluate(predictions, references)["ROUGE-L"] == pytest.approx(1)
    result = run("caption", "evaluate", predictions, "--references", references, "--language", "en", "--no-meteor")
    assert "different scripts" in result.stderr


def test_the_user_names_the_column_of_references(tmp_path):
    (tmp_path / "references.csv").write_text("video,said\n1,a man plays a guitar\n2,a cat is on the sofa\n")
    options = ["--references", tmp_path / "references.csv", "--column", "caption=said", "--no-meteor", "--json"]
    result = run("caption", "evaluate", write_predictions(tmp_path, PREDICTED.items()), *options)
    assert json.loads(result.stdout)["ROUGE-L"] == pytest.approx(1)


@pytest.mark.parametrize(("captioned", "clips"), [(True, 6), (False, 21)])
def test_a_run_and_a_file_of_references_take_the_same_split(small, tmp_path, captioned, clips):
    store = small.store if captioned else import_store(tmp_path / "store", clips=make_clips(sentences=()))
    rows = "".join(f"{clip.id},{clip.captions[0]},{clip.split}\n" for clip in make_clips())
    (tmp_path / "references.csv").write_text("id,caption,split\n" + rows)
    assert evaluate(small.run, tmp_path / "references.csv", store=store)["clips"] == clips


@pytest.mark.parametrize("unsegmented", ["predictions", "references", None])
def test_segmented_warns_of_text_without_spaces(tmp_path, unsegmented):
    def text(side):
        return "一只小狗在跑。" if side == unsegmented else "一只 小狗 在 跑。"

    predictions = write_predictions(tmp_path, [("1", text("predictions"))])
    (tmp_path / "references.csv").write_text(f"id,caption\n1,{text('references')}\n", encoding="utf-8")
    options = ["--references", tmp_path / "references.csv", "--segmented"]
    result = run("caption", "evaluate", predictions, *options, status=2 if unsegmented else 0)
    assert re.findall(r"Most (\w+) have no spaces", result.stderr) == ([unsegmented] if unsegmented else [])


@pytest.mark.parametrize("own_ids", [("1", "2"), ("1.0", "2.0"), ("1\r", "2\r")])
def test_ids_that_a_table_has_changed_find_their_references(tmp_path, own_ids):
    expected = caption.evaluate(PREDICTED, REFERENCES, meteor=False)
    references = dict(zip(own_ids, REFERENCES.values()))
    table = tmp_path / "predictions.csv"
    table.write_text("id,caption\n" + "".join(f"{clip_id}.0,{text}\n" for clip_id, text in PREDICTED.items()))
    numbers = write_predictions(tmp_path, [(float(clip_id), text) for clip_id, text in PREDICTED.items()])
    for predictions in (table, numbers, PREDICTED):
        assert caption.evaluate(predictions, references, ids=["1.0", "2"], meteor=False) == expected
    compared = caption.compare([table, numbers], references, meteor=False)
    assert compared.systems[str(numbers)]["CIDEr"]["score"] == expected["CIDEr"]


def test_an_id_that_ends_like_a_float_is_a_clip_of_its_own():
    scores = caption.evaluate({"1": "a dog", "1.0": "a cat"}, {"1.0": "a cat", "1": "a dog"}, meteor=False)
    assert scores["ROUGE-L"] == 1


def test_a_run_is_not_tested_on_clips_that_it_was_trained_on(small, tmp_path):
    first, *others = make_clips()
    store = import_store(tmp_path / "store", clips=[dataclasses.replace(first, split="test"), *others])
    with pytest.raises(InputError, match=r"trained on 1 clip .* \(c00\)"):
        caption.evaluate(small.run, store=store, meteor=False)
    assert caption.evaluate(small.run, store=store, split="train", meteor=False)["clips"] == 11
