"""VATEX's JSON files, one for each split."""

import pydantic

from featurize.clip import Clip
from featurize.files.documents import check, read_json
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, cut_or_uncut


class _Video(Schema):
    videoID: str
    enCap: list[str] = []


def read(files: list[str], descriptor: Descriptor) -> list[Entry]:
    parsed = {file: check(pydantic.RootModel[list[_Video]], read_json(file), file).root for file in files}
    described = {video.videoID for videos in parsed.values() for video in videos if video.enCap}
    return [
        Entry(
            Clip(video.videoID, None, descriptor.split_of_file(file), tuple(video.enCap)),
            cut_or_uncut(video.videoID),
        )
        for file, videos in parsed.items()
        for video in videos
        if video.enCap or video.videoID not in described  # the test list was first published without captions
    ]
