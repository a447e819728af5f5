"""The ways in which people and pandas arrange the same captions in JSON."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from featurize import InputError, find_clips, read_manifest, read_references

from ..writing import captions_of, splits_of, stand_ins, write

CLEAN = {"cat": ["a cat sleeps"], "dog": ["a dog runs"]}
ROWS = [{"video": "cat.mp4", "caption": "a cat sleeps"}, {"video": "dog.mp4", "caption": "a dog runs"}]
LAYOUTS = {
    "records": ROWS,
    "lines": "\n".join(map(json.dumps, ROWS)),
    "indented": json.dumps(ROWS, indent=1),
    "columns": {"video": {"0": "cat.mp4", "1": "dog.mp4"}, "caption": {"0": "a cat sleeps", "1": "a dog runs"}},
    "columns by name": {"caption": {"cat": "a cat sleeps", "dog": "a dog runs"}},
    "lists": {"video": ["cat.mp4", "dog.mp4"], "caption": ["a cat sleeps", "a dog runs"]},
    "split": {"columns": ["video", "caption"], "index": [0, 1], "data": [list(row.values()) for row in ROWS]},
    "split by name": {"columns": ["caption"], "index": ["cat", "dog"], "data": list(CLEAN.values())},
    "index": dict(enumerate(ROWS)),
    "index by name": {"cat": {"caption": "a cat sleeps"}, "dog": {"caption": "a dog runs"}},
    "table": {"schema": {"fields": [{"name": "video"}]}, "data": [row | {"index": 0} for row in ROWS]},
    "lists by name": CLEAN,
    "texts by name": {"cat": "a cat sleeps", "dog": "a dog runs"},
    "objects by name": {name: [{"sentence": texts[0]}] for name, texts in CLEAN.items()},
    "wrapped": {
        "version": 2,
        "annotations": [{"image_id": name, "id": 7, "caption": CLEAN[name][0]} for name in CLEAN],
    },
    "inner objects": [{"video": name, "sentences": [{"raw": texts[0]}]} for name, texts in CLEAN.items()],
    "two lists": {
        "videos": [{"video_id": name, "id": 0} for name in CLEAN],
        "sentences": [{"video_id": name, "caption": texts[0]} for name, texts in CLEAN.items()],
    },
    "an empty row": [*ROWS, {"video": None, "caption": None}],
    "gaps": [row | {"start": float("nan"), "split": None} for row in ROWS],
}


@pytest.mark.parametrize("extension", ["json", "jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_captions(videos, layout, extension):
    file = write(videos / f"captions.{extension}", LAYOUTS[layout])
    assert captions_of(find_clips(videos)) == CLEAN
    assert read_references(file) == CLEAN


def test_coco_ids_name_the_clips(videos):
    images = [{"id": 1, "file_name": "cat.mp4", "split": "test"}, {"id": 2, "file_name": "dog.mp4", "split": "train"}]
    write(videos / "captions.json", {"images": images, "annotations": [{"image_id": 1, "id": 9, "caption": "a cat"}]})
    clips = find_clips(videos)
    assert captions_of(clips) == {"1": ["a cat"], "2": []}
    assert splits_of(clips) == {"1": "test", "2": "train"}


@pytest.mark.parametrize(
    "parts",
    [([ROWS[0]], [ROWS[1]]), (["cat.mp4"], ["dog"]), ({"cat": ["a cat sleeps"]}, {"dog": ["a dog runs"]})],
    ids=["records", "names", "by name"],
)
def test_keyed_by_split(videos, parts):
    write(videos / "captions.json", {"info": {"year": 2020}, "Training": parts[0], "validation": parts[1]})
    assert splits_of(find_clips(videos)) == {"cat": "train", "dog": "val"}


def test_records_under_an_unknown_split_are_not_dropped(videos):
    write(videos / "captions.json", {"train": [ROWS[0]], "holdout": [ROWS[1]]})
    with pytest.raises(InputError, match="holdout"):
        find_clips(videos)


@pytest.mark.parametrize("name", ["train", "clip", "data"])
def test_a_video_may_have_the_name_of_a_key(tmp_path, name):
    expected = {name: ["a long train passes"], "dog": ["a dog runs"]}
    write(tmp_path / "captions.json", expected)
    assert captions_of(find_clips(stand_ins(tmp_path, f"{name}.mp4", "dog.mp4"))) == expected


STEPS = [{"segment": [1, 3], "id": 0, "sentence": "chop"}, {"segment": [3, 5], "id": 1, "sentence": "fry"}]


@pytest.mark.parametrize(
    "content",
    [
        {"database": {"cat": {"subset": "validation", "duration": 9, "annotations": STEPS}}},
        {"cat": {"split": "val", "timestamps": [[1, 3], [3, 5]], "sentences": ["chop", "fry"]}},
        [{"video_id": "cat", "video": "cat.mp4", "split": "val", **step} for step in STEPS],
    ],
    ids=["youcook2", "parallel lists", "a record for each"],
)
def test_each_segment_is_a_clip(videos, content):
    write(videos / "captions.json", content)
    found = [(clip.id, clip.split, *clip.captions) for clip in find_clips(videos, split="val")]
    assert found == [("cat_1_3", "val", "chop"), ("cat_3_5", "val", "fry")]


WORDS = st.sampled_from("video id caption start end split train data columns images annotations segment cat".split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.sampled_from(["", ".", "a b c", "[1, 2]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(VALUES)
def test_any_json_gives_clips_or_a_clear_error(videos, content):
    file = write(videos.parent / "any.json", json.dumps(content))
    with contextlib.suppress(InputError):
        assert find_clips(videos, annotations=file)
    with contextlib.suppress(InputError):
        assert read_manifest(file)
    with contextlib.suppress(InputError):
        assert isinstance(read_references(file), dict)
