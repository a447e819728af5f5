"""Labels with no training."""

import numpy as np
import pytest
from scored import scored_store
from test_featurize.retrieval.planting import noise, put
from test_featurize.retrieval.test_text_embedding import save_siglip

from featurize import Clip, InputError, find_clips, open_store, read_manifest, select, write_manifest
from featurize.curation import labels
from featurize.curation.labels import add_labels, read_labels
from featurize.table.clip_table import ClipTable

WORDS = dict(zip(["dog", "long jump", "car"], np.eye(32, dtype="f4")))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(autouse=True)
def known_words(monkeypatch):
    def embed_and_keep(self, texts):
        return np.stack([next(vector for word, vector in WORDS.items() if word in text) for text in texts])

    monkeypatch.setattr(labels.TextEncoder, "embed_and_keep", embed_and_keep)


def rows_of(*words):
    return np.stack([WORDS[word] for word in words]) + 0.01 * noise(0, len(words), 32)


def test_each_shot_gets_the_label_of_its_own_rows(model, tmp_path):
    store = scored_store(
        tmp_path, {"a": [0, 1.5, 1.9, 5]}, {"f": ([], {"a": rows_of("dog", "dog", "car", "car", "car")})}
    )
    shots = ClipTable(store, "shot")
    add_labels(shots, "dog, car", {"f": model})
    assert shots.values("label", shots.rows) == ["dog", None, "car"] and "own_label" not in shots.columns
    assert [row.number for row in shots.where("label = 'car' and label_score > 0.9")] == [2]


def test_the_accuracy_is_over_clips_with_one_of_the_labels_as_caption_or_folder(model, tmp_path, caplog):
    put(tmp_path, "f", {"a": rows_of("long jump"), "b": rows_of("dog"), "c": rows_of("dog"), "d": rows_of("car")})
    own = [Clip("a", "/v/LongJump/a.mp4"), Clip("b", captions="Dog."), Clip("c", captions="car")]
    open_store(tmp_path).add_clips(own)
    table = ClipTable(open_store(tmp_path))
    with caplog.at_level("INFO"):
        add_labels(table, ["dog", "long_jump", "car"], {"f": model})
    assert table.values("own_label", table.rows) == ["long_jump", "dog", "car", None]
    assert "Accuracy: 66.7% (2 of 3" in caplog.text


@pytest.mark.parametrize("name", ["own.jsonl", "own.csv", "own.parquet"])
def test_a_label_column_is_kept_for_the_accuracy_and_a_guess_is_not(name, model, tmp_path, caplog):
    (tmp_path / "videos").mkdir()
    for clip_id in "abcd":
        (tmp_path / f"videos/{clip_id}.mp4").write_text(clip_id)
    (tmp_path / "videos/metadata.csv").write_text("file_name,label\na.mp4,Dog\nb.mp4,car\nc.mp4,=horse\nd.mp4,3\n")
    write_manifest(find_clips(tmp_path / "videos"), tmp_path / name)
    store = put(tmp_path / "s", "f", {clip_id: rows_of("dog") for clip_id in "abcd"})
    open_store(store).add_clips(read_manifest(tmp_path / name))
    with caplog.at_level("INFO"):
        select(store, labels="dog,car", text_models={"f": model}, out=tmp_path / name)
    assert "Accuracy: 50.0% (1 of 2" in caplog.text and "none of these: =horse" in caplog.text
    assert [clip.given_label for clip in read_manifest(tmp_path / name)] == ["Dog", "car", "=horse", None]


def test_labels_come_from_a_list_a_text_or_a_file(tmp_path):
    (tmp_path / "classes").write_text("cat\n\nsalt, pepper\nCat\n")
    assert read_labels(str(tmp_path / "classes")) == ["cat", "salt, pepper"]
    assert read_labels("cat, {dog},") == read_labels(["cat", "{dog}"]) == ["cat", "{dog}"]
    with pytest.raises(InputError, match="Cannot read"):
        read_labels("clases.txt")
    with pytest.raises(InputError, match="has no label"):
        read_labels(" , ")


def test_a_store_without_a_fitting_feature_is_refused(model, tmp_path):
    table = ClipTable(open_store(put(tmp_path, "f", {"a": noise(0, 2, 8)})))
    with pytest.raises(InputError, match="featurize extract"):
        add_labels(table, "dog")
    with pytest.raises(InputError, match="share no space"):
        add_labels(table, "dog", {"f": model})
