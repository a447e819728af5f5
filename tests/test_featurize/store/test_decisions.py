"""A person's decisions outlast other writers, new shots, and a move to another store."""

import numpy as np
import pytest

import featurize
from featurize.store.decisions import FOLDER, Decision, Shot
from test_featurize.retrieval.planting import noise, put

CLIP = featurize.Clip("a", captions="old", start=100)


@pytest.fixture
def store(tmp_path):
    return featurize.open_store(put(tmp_path / "s", "f", {"a": noise(0, 10, 2), "b": noise(1, 10, 2)}))


def test_two_writers_lose_nothing_and_the_later_one_wins(store):
    first, second = store.decisions(), store.decisions()
    first.add("a", "verdict", "drop")
    second.add("a", "captions", ["new"])
    assert first.of("a") == Decision("drop") and second.apply([CLIP]) == []
    first.add("a", "verdict", None)
    second.refresh()
    assert second.of("a") == store.decisions().of("a") == Decision(None, ("new",))
    assert second.apply([CLIP])[0].captions == ("new",)


def test_shots_that_are_found_anew_keep_what_was_decided_of_their_footage(store):
    decisions = store.decisions()
    decisions.add("a", "verdict", "keep", Shot(100, 104))
    decisions.add("a", "verdict", "drop", Shot(104, 106))
    decisions.add("a", "captions", ["first"], Shot(100, 104))
    assert decisions.of("a", 100, 104.1) == Decision("keep", ("first",))
    assert decisions.of("a", 104.1, 105) == decisions.of("a", 100, 110) == Decision("drop")
    assert decisions.of("a", 105.9, 110) == decisions.of("a") == Decision()
    times = np.arange(10.0)[:, None] + [0, 1]
    assert decisions.kept_rows(CLIP, times, "start").tolist() == [0, 1, 2, 3, 6, 7, 8, 9]


def test_a_clip_and_its_shots_follow_each_other(store):
    decisions = store.decisions()
    for shot, verdict in [(Shot(0, 4), None), (Shot(4, 10), "drop")]:
        decisions.add("a", "verdict", "drop", shot, clip_seconds=10)
        assert decisions.of("a").verdict == verdict
    decisions.add("b", "verdict", "drop")
    decisions.add("b", "verdict", "keep", Shot(0, 4))
    assert [decisions.of("b", *shot).verdict for shot in [(0, 4), (4, 10)]] == ["keep", "drop"]


def test_a_shot_that_is_found_anew_and_kept_brings_its_clip_back(store):
    decisions = store.decisions()
    for shot in (Shot(0, 4), Shot(4, 10)):
        decisions.add("a", "verdict", "drop", shot, clip_seconds=10)
    decisions.add("a", "verdict", "keep", Shot(0, 4.2), clip_seconds=10)
    assert decisions.of("a").verdict is None


def test_a_hit_has_the_corrected_captions_of_a_clip_without_shots(tmp_path):
    store = put(tmp_path / "s", "transcript", {"a": ["hello", "a storm"]})
    featurize.open_store(store).decisions().add("a", "captions", ["new"])
    assert featurize.search(store, "storm")[0].clip.captions == ("new",)


def test_they_move_with_copy_and_pack(store, tmp_path):
    store.decisions().add("a", "verdict", "drop", Shot(0, 4))
    store.decisions().add("b", "verdict", "drop")
    featurize.copy(store.location, tmp_path / "copy")
    featurize.open_store(tmp_path / "copy").decisions().add("b", "verdict", "keep")
    featurize.copy(store.location, tmp_path / "copy")
    featurize.pack(tmp_path / "copy", tmp_path / "s.zip")
    packed = featurize.open_store(tmp_path / "s.zip").decisions()
    assert [packed.of("a", 0, 4).verdict, packed.of("b").verdict] == ["drop", "keep"]


def test_a_damaged_piece_is_not_taken_for_no_decision(store, tmp_path):
    store.decisions().add("a", "verdict", "drop")
    (piece,) = (tmp_path / "s" / FOLDER).iterdir()
    piece.write_bytes(piece.read_bytes().replace(b"drop", b"keep"))
    with pytest.raises(featurize.DamagedError, match="decisions"):
        store.decisions()
    assert len(featurize.verify(store.location, repair=True)) == 1 and store.decisions().ids == []
