"""Grouping the clips that show the same footage."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
from making import ffmpeg, run

import featurize
from featurize.retrieval import duplicate_groups, neighbours
from featurize.store.record import Origin
from test_featurize.retrieval.planting import noise, put

pytestmark = pytest.mark.usefixtures("own_cache")
WIDTH = 64


def footage(number, rows=6, shared=0.0):
    """A scene that drifts, in one of five genres. `shared` is the size of what a model gives for every picture."""
    genre = 2 * noise(number % 5, WIDTH)
    scene = noise(1000 + number, WIDTH) / 2
    return shared * noise(99, WIDTH) + genre + scene + noise(2000 + number, rows, WIDTH) / 2


def altered(rows, seed=0):
    return rows + noise(5000 + seed, *rows.shape) / 5


def groups_of(folder, clips):
    return [group.ids for group in featurize.find_duplicates(put(folder, "f", clips))]


@pytest.mark.parametrize("shared", [0, 10])  # clips of one genre have cosines of about 0.9 and 0.995
@pytest.mark.parametrize("others", [0, 20])
def test_a_pair_is_judged_alike_whatever_else_is_in_the_store(tmp_path, others, shared):
    first, second = (footage(number, shared=shared) for number in (100, 105))
    clips = {"a": first, "a copy": altered(first[1:]), "b": second, "b backwards": second[::-1]}
    clips |= {f"other{number}": footage(5 * number + 200, shared=shared) for number in range(others)}
    assert groups_of(tmp_path, clips) == [("a", "a copy")]


def test_a_clip_with_more_copies_than_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicate_groups, "MAX_NEIGHBOURS", 3)
    copies = {f"copy{seed}": altered(footage(0), seed) for seed in range(9)}
    assert groups_of(tmp_path, copies | {"other": footage(5)}) == [tuple(copies)]


def test_clips_that_only_overlap_are_no_copies(tmp_path):
    film = footage(0, rows=40)
    clips = {f"from{start}": film[start : start + 20] for start in (0, 5, 10)}
    clips["another ending"] = np.concatenate([film[:14], footage(5)])
    assert groups_of(tmp_path, clips) == []


def test_inverted_lists_find_the_same_groups(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    clips = {f"c{number}": footage(number) for number in range(90)}
    monkeypatch.setattr(neighbours, "MAX_EXACT_VECTORS", 0)
    monkeypatch.delattr(neighbours, "_exactly")
    assert groups_of(tmp_path, clips | {"copy": altered(clips["c7"])}) == [("c7", "copy")]


@pytest.fixture
def store(tmp_path):
    rows = {f"c{number}": footage(number) for number in range(6)}
    rows["hour"] = np.concatenate([footage(number, rows=60) for number in range(100, 160)])
    rows |= {"a part": altered(rows["hour"][901:3000]), "leak": altered(rows["c1"][1:]), "blind": rows["c0"][:0]}
    location = put(tmp_path / "s", "picture", rows)
    put(location, "mfcc", dict.fromkeys(rows, footage(0)))
    put(location, "words", {"c0": ["hello"]})
    splits = {"c1": "train", "leak": "test", "hour": "train", "a part": "train"}
    featurize.Store(location).add_clips([featurize.Clip(name, split=split) for name, split in splits.items()])
    return location


def test_groups_name_their_splits_and_the_clip_to_keep(store):
    assert featurize.find_duplicates(store) == [
        featurize.DuplicateGroup(("a part", "hour"), ("train",), "hour"),
        featurize.DuplicateGroup(("c1", "leak"), ("train", "test"), "c1"),
    ]


def test_the_command(store, tmp_path):
    result = run("featurize", "duplicates", store, "--json", "--out", tmp_path / "unique.jsonl")
    assert json.loads(result.stdout) == [["a part", "hour"], ["c1", "leak"]]
    assert "c1 = leak (train, test)" in result.stderr and "lack of rows of picture: blind" in result.stderr
    kept = {clip.id for clip in featurize.read_manifest(tmp_path / "unique.jsonl")}
    assert featurize.open_store(store).manifest.keys() - kept == {"a part", "leak"}
    assert "2 groups" in run("featurize", "duplicates", store).stdout
    assert "cannot be compared by words" in run("featurize", "duplicates", store, "--feature", "words", status=2).stderr


def test_a_part_of_a_store_is_compared_and_the_rest_is_kept(store, tmp_path):
    result = run("featurize", "duplicates", store, "--split", "train", "--json", "--out", tmp_path / "unique.jsonl")
    assert json.loads(result.stdout) == [["a part", "hour"]]
    kept = {clip.id for clip in featurize.read_manifest(tmp_path / "unique.jsonl")}
    assert featurize.open_store(store).manifest.keys() - kept == {"a part"}


def test_rows_of_zeros_are_padding(tmp_path):
    clips = {f"c{number}": footage(number) for number in range(6)} | {"copy": footage(3), "blank": 0 * footage(0)}
    padded = {name: np.pad(rows, [(0, 8), (0, 0)]) for name, rows in clips.items()}
    assert [group.ids for group in featurize.find_duplicates(put(tmp_path / "s", "f", padded))] == [("c3", "copy")]


def test_maps_are_averaged_over_their_places(tmp_path):
    store = featurize.Store(put(tmp_path / "s", "maps", {}))
    clips = {f"c{number}": footage(number) for number in range(6)} | {"copy": footage(3)}
    for seed, (name, rows) in enumerate(clips.items()):
        places = 5 * noise(seed, 6, WIDTH, 1)
        row_type = featurize.ArrayRow((WIDTH, 2), "float32", ("channel", "x"))
        writer = store.writer("maps", name, Origin(store.recipe("maps").id, "a"), row_type)
        writer.append(rows[..., None] + places * [1, -1], np.zeros((6, 2)))
        writer.commit()
    assert [group.ids for group in featurize.find_duplicates(store.location)] == [("c3", "copy")]


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    """Two takes from a fixed camera, in which a small figure walks other ways, and altered copies of the first."""
    folder = tmp_path_factory.mktemp("takes")
    room = cv2.resize(np.random.default_rng(0).integers(40, 200, (9, 12, 3), np.uint8), (160, 120))
    for name, seed in (("take", 1), ("second take", 2)):
        frames = np.repeat(room[None], 32, 0)
        steps = np.random.default_rng(seed).integers(-6, 7, (32, 2))
        for frame, place in zip(frames, (steps.cumsum(0).clip(-30, 30) + 60).tolist()):
            cv2.circle(frame, place, 9, (250, 240, 20), -1)
        frames.tofile(folder / "raw")
        ffmpeg(f"-f rawvideo -pix_fmt rgb24 -s 160x120 -r 8 -i {folder}/raw -crf 10", folder / f"{name}.mp4")
    alterations = {
        "backwards": "-vf reverse",
        "small": "-vf scale=80:60 -crf 1",
        "rough": "-crf 32",
        "trimmed": "-ss 0.75 -vf scale=320:240",
        "cropped": "-vf crop=144:108,scale=320:240",
        "logo": "-vf drawbox=120:6:36:18:red:fill,eq=brightness=0.1 -crf 28",
    }
    for name, options in alterations.items():
        ffmpeg(f"-i {folder}/take.mp4 {options}", folder / f"{name}.mp4")
    return folder


def groups_of_videos(store, videos):
    """All have the same rows, so that their pictures alone decide."""
    put(store, "f", {video.stem: footage(0) for video in videos})
    featurize.Store(store).add_clips([featurize.Clip(video.stem, video) for video in videos])
    return featurize.find_duplicates(store)


def test_the_videos_confirm_a_pair_and_the_best_copy_is_kept(takes, tmp_path):
    (group,) = groups_of_videos(tmp_path, list(takes.glob("*.mp4")))
    assert group.ids == ("cropped", "logo", "rough", "small", "take", "trimmed")
    assert group.keep == "take"


@pytest.mark.parametrize("bars", ["160:400:0:-1:black", "160:300:0:30:white", "256:192:-1:-1:black"])
def test_a_copy_between_bars_is_found_and_not_kept(takes, tmp_path, bars, monkeypatch):
    """Its rows are unlike the source's, and like those of the other take between the same bars."""
    rows = {"take": footage(0), "reposted take": footage(1), "reposted second take": footage(1)}
    clips = [featurize.Clip("take", takes / "take.mp4")]
    for name in ("take", "second take"):
        video = ffmpeg("", tmp_path / f"{name}.mp4", "-i", takes / f"{name}.mp4", "-vf", f"pad={bars}")
        clips.append(featurize.Clip(f"reposted {name}", video))
    featurize.Store(put(tmp_path / "s", "f", rows)).add_clips(clips)
    (group,) = featurize.find_duplicates(tmp_path / "s")
    assert (group.ids, group.keep) == (("reposted take", "take"), "take")
    with monkeypatch.context() as patch:
        patch.delattr("featurize.retrieval.footage.decode_items")
        assert featurize.find_duplicates(tmp_path / "s") == [group]
    shutil.copy(tmp_path / "second take.mp4", tmp_path / "take.mp4")
    assert featurize.find_duplicates(tmp_path / "s")[0].ids == ("reposted second take", "reposted take")


@pytest.mark.parametrize(
    ("retouching", "time"), [("drawbox=120:6:36:24:red:fill", 1e9), ("eq=brightness=0.1:contrast=1.1", 3e9)]
)
def test_a_retouched_copy_of_a_higher_bit_rate_is_not_kept(tmp_path, retouching, time):
    wall = cv2.resize(np.random.default_rng(0).integers(40, 200, (9, 24, 3), np.uint8), (320, 120))
    np.stack([wall[:, left : left + 160] for left in range(0, 160, 5)]).tofile(tmp_path / "raw")
    source, copy = tmp_path / "the source.mp4", tmp_path / "copy.mp4"
    ffmpeg(f"-f rawvideo -pix_fmt rgb24 -s 160x120 -r 8 -i {tmp_path}/raw -b:v 80k", tmp_path / "first.mp4")
    ffmpeg(f"-i {tmp_path}/first.mp4 -vf {retouching} -b:v 100k", copy)
    (tmp_path / "first.mp4").rename(source)
    os.utime(copy, (time, time))
    assert copy.stat().st_size > source.stat().st_size
    assert [group.keep for group in groups_of_videos(tmp_path / "s", [source, copy])] == ["the source"]


def test_a_blurred_copy_is_not_kept(tmp_path):
    source = ffmpeg("-f lavfi -i mandelbrot=s=192x192:r=8:end_pts=100 -t 2 -crf 28", tmp_path / "the source.mp4")
    copy = ffmpeg("", tmp_path / "copy.mp4", "-i", source, "-vf", "gblur=sigma=2", "-crf", "1")
    assert [group.keep for group in groups_of_videos(tmp_path / "s", [source, copy])] == ["the source"]


def test_still_pictures_must_have_the_same_words_and_sound(tmp_path):
    for name, words, pitch in (("song", "Hello", 300), ("other song", "Hello", 900), ("other cover", "World", 300)):
        cover = cv2.putText(np.full((120, 160, 3), 230, np.uint8), words, (40, 70), 0, 0.8, (0, 0, 0), 2)
        cv2.imwrite(str(tmp_path / "cover.png"), cover)
        ffmpeg(f"-loop 1 -r 4 -i {tmp_path}/cover.png -f lavfi -i sine={pitch} -t 2", tmp_path / f"{name}.mp4")
    shutil.copy(tmp_path / "song.mp4", tmp_path / "song again.mp4")
    groups = groups_of_videos(tmp_path / "s", list(tmp_path.glob("*.mp4")))
    assert [(group.ids, group.keep) for group in groups] == [(("song", "song again"), "song")]
