"""ActivityNet Captions: each sentence describes its own span of a long video."""

import logging

import pydantic

from featurize.clip import Clip, Span
from featurize.errors import InputError, some
from featurize.files.documents import check, read_json
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, matches

log = logging.getLogger(__name__)


class _Video(Schema):
    timestamps: list[tuple[float, float]]
    sentences: list[str]


def read(files: list[str], descriptor: Descriptor) -> list[Entry]:
    entries, empty = [], []
    for file in files:
        mark = "_val2" if matches(file, ["*val_2*"]) else ""
        for name, video in check(pydantic.RootModel[dict[str, _Video]], read_json(file), file).root.items():
            if len(video.timestamps) != len(video.sentences):
                raise InputError(
                    f"{file}: {name} has {len(video.timestamps)} spans and {len(video.sentences)} sentences."
                )
            for index, ((start, end), sentence) in enumerate(zip(video.timestamps, video.sentences)):
                clip = Clip(f"{name}{mark}_{index}", None, descriptor.split_of_file(file), (sentence.strip(),))
                if end <= max(start, 0):
                    empty.append(clip.id)
                else:
                    entries.append(
                        Entry(
                            clip,
                            tuple(Span(stem, max(start, 0), end) for stem in (name, name.removeprefix("v_"))),
                        )
                    )
    if empty:
        log.warning("Left out %d spans that end before they start: %s", len(empty), some(empty))
    return entries
