"""MSR-VTT, from the official `*videodatainfo.json` files or from a mirror.

The Frozen in Time archive has all captions in one COCO-style file, and text files that list each split. The copies on
the Hugging Face Hub have a JSON list for each split. Every video is already cut, and is read whole.
"""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from featurize.clip import Clip, Span
from featurize.errors import InputError, counted, some
from featurize.files.documents import check, read_json, read_lines
from featurize.files.listing import suffix
from featurize.files.locations import pure_path
from featurize.inputs.annotations import lines
from featurize.inputs.annotations.columns import ColumnMap
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema
from featurize.inputs.names import plain_name

log = logging.getLogger(__name__)
# The official split is by number: video0 to video6512, then up to video7009, then the rest.
FIRST_VAL = 6513
FIRST_TEST = 7010
WHOLE_VIDEOS = {"start": (), "end": (), "span": ()}


class _Video(Schema):
    video_id: str
    split: str


class _Sentence(Schema):
    video_id: str
    caption: str


class _OfficialFile(Schema):
    videos: list[_Video]
    sentences: list[_Sentence] = []


@dataclass
class _Contents:
    """What one file says. Every video that it lists is in `splits`, with None where it gives no split."""

    splits: dict[str, str | None] = field(default_factory=dict)
    captions: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    is_split_list: bool = False


def read(files: list[str], descriptor: Descriptor, language: str) -> list[Entry]:
    """An entry for each video. Raises InputError for a file of another form, and for a video in two splits.

    Files that list one split each decide the splits. Without them the captions' own file does, or else the numbers.
    """
    contents = [_read_file(file, descriptor) for file in files]
    split_lists = [file for file in contents if file.is_split_list]
    splits = _listed_splits(split_lists) if split_lists else _own_splits(contents, files)
    # A test list repeats one of a video's twenty captions, and the two training lists repeat each other's.
    captions: dict[str, list[str]] = {}
    for file in contents:
        for name, own in file.captions.items():
            captions[name] = max(captions.get(name, []), own, key=len)
    names = dict.fromkeys(name for file in contents for name in file.splits)
    return [
        Entry(Clip(name, split=splits.get(name), captions=tuple(captions.get(name, ()))), (Span(name),))
        for name in names
    ]


def _read_file(file: str, descriptor: Descriptor) -> _Contents:
    split = descriptor.split_of_file(file)
    if suffix(file) == ".txt":
        if split is None:
            raise InputError(f"{file}: its name must say which split it lists, as train_list_full.txt does.")
        return _Contents({_video_id(line): split for _, line in read_lines(file)}, is_split_list=True)
    data = read_json(file) if suffix(file) == ".json" else None
    if isinstance(data, dict) and "videos" in data:
        return _official_contents(data, file)
    contents = _Contents(is_split_list=split is not None)
    for line in lines.read_lines(file, ColumnMap(WHOLE_VIDEOS), quiet=True):
        name = _video_id(line.name)
        contents.splits[name] = split or line.split
        contents.captions[name] += line.captions
    return contents


def _video_id(name: str) -> str:
    """`video12`, from that, `12` or `all/video12.mp4`."""
    stem = plain_name(name).rpartition("/")[2]
    return f"video{stem}" if stem.isdecimal() else stem


def _official_contents(data: Any, file: str) -> _Contents:
    parsed = check(_OfficialFile, data, file)
    contents = _Contents()
    for video in parsed.videos:
        if contents.splits.setdefault(video.video_id, video.split) != video.split:
            raise InputError(f"{file}: clip {video.video_id!r} is in two splits.")
    for sentence in parsed.sentences:
        contents.splits.setdefault(sentence.video_id, None)
        if sentence.caption.strip():
            contents.captions[sentence.video_id].append(sentence.caption)
    return contents


def _official_split(name: str) -> str | None:
    numbered = re.fullmatch(r"video(\d+)", name)
    if numbered is None:
        return None
    if int(numbered[1]) < FIRST_VAL:
        return "train"
    return "val" if int(numbered[1]) < FIRST_TEST else "test"


def _own_splits(contents: list[_Contents], files: list[str]) -> dict[str, str | None]:
    splits: dict[str, str | None] = {}
    for file in contents:
        for name, split in file.splits.items():
            if split and splits.get(name) not in (None, split):
                raise InputError(f"{some(files)}: clip {name!r} is in two splits, {splits[name]} and {split}.")
            splits[name] = split or splits.get(name)
    official = {name: _official_split(name) for name in splits}
    # Retrieval code keeps its splits in other files, and some copies of its captions call every video "train".
    calls_all_train = set(splits.values()) == {"train"} and {"train", "val", "test"} <= set(official.values())
    if any(splits.values()) and not calls_all_train:
        return splits
    log.info("%s: no split is given, so the official one is used.", some(pure_path(file).name for file in files))
    return official


def _listed_splits(split_lists: list[_Contents]) -> dict[str, str | None]:
    """A video that two lists claim goes to the later of train, val and test, so that none is trained on by mistake."""
    splits: dict[str, str | None] = {}
    contested = []
    for split in ("train", "val", "test"):
        for file in split_lists:
            names = [name for name, own in file.splits.items() if own == split]
            contested += [name for name in names if splits.get(name, split) != split]
            splits |= dict.fromkeys(names, split)
    if contested:
        log.warning("Two splits list %s (%s). None is trained on.", counted(len(contested), "clip"), some(contested, 3))
    borrowed = [name for name, split in splits.items() if split == "train" and _official_split(name) == "test"]
    if borrowed:
        log.warning(
            "This training list has %s of the official test set. Score on its own test list only, not on that set.",
            counted(len(borrowed), "clip"),
        )
    return splits
