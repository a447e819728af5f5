"""ActivityNet Captions: each sentence describes its own span of a long video."""

import logging

import pydantic

from featurize.clip import Clip, Span
from featurize.errors import InputError, counted, some
from featurize.files.documents import check, read_json
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, matches

log = logging.getLogger(__name__)


class _Video(Schema):
    timestamps: list[tuple[float, float]]
    sentences: list[str]


def read(files: list[str], descriptor: Descriptor, language: str) -> list[Entry]:
    """An entry `VIDEO_N` for the N-th sentence of each video. Raises InputError for a file of another form."""
    entries = []
    backwards = []
    for file in files:
        split = descriptor.split_of_file(file)
        mark = "_val2" if matches(file, ["*val_2*"]) else ""
        for name, video in _videos(file).items():
            for index, ((start, end), sentence) in enumerate(zip(video.timestamps, video.sentences)):
                clip_id = f"{name}{mark}_{index}"
                start = max(start, 0)
                if end <= start:
                    backwards.append(clip_id)
                    continue
                clip = Clip(clip_id, split=split, captions=(sentence.strip(),), start=start, end=end)
                entries.append(Entry(clip, (Span(name, start, end), Span(name.removeprefix("v_"), start, end))))
    if backwards:
        log.warning(
            "Left out %s whose end is not after the start: %s", counted(len(backwards), "span"), some(backwards)
        )
    return entries


def _videos(file: str) -> dict[str, _Video]:
    videos = check(pydantic.RootModel[dict[str, _Video]], read_json(file), file).root
    for name, video in videos.items():
        if len(video.timestamps) != len(video.sentences):
            spans = counted(len(video.timestamps), "span")
            raise InputError(f"{file}: {name} has {spans} and {counted(len(video.sentences), 'sentence')}.")
    return videos
