"""VATEX's JSON files, one for each split, with English and Chinese captions."""

import logging

import pydantic

from featurize.clip import Clip
from featurize.errors import InputError, some
from featurize.files.documents import check, read_json
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, cut_or_uncut

log = logging.getLogger(__name__)


class _Video(Schema):
    id: str = pydantic.Field(alias="videoID")
    english: list[str] = pydantic.Field([], alias="enCap")
    chinese: list[str] = pydantic.Field([], alias="chCap")


def read(files: list[str], descriptor: Descriptor, language: str) -> list[Entry]:
    """An entry for each video, with its captions in `language`, "en" or "zh".

    Raises InputError for a file of another form, and if Chinese is asked of files that have only English.
    """
    clips = []
    has_other_language = False
    for file in files:
        split = descriptor.split_of_file(file)
        for video in check(pydantic.RootModel[list[_Video]], read_json(file), file).root:
            captions = video.chinese if language == "zh" else video.english
            has_other_language |= not captions and bool(video.english or video.chinese)
            clips.append(Clip(video.id, split=split, captions=tuple(captions)))
    described = {clip.id for clip in clips if clip.captions}
    if has_other_language and not described:
        if language == "zh":
            raise InputError(f"There are no Chinese captions (chCap) in {some(files)}.")
        log.warning("There are only Chinese captions in %s. `language='zh'` reads them.", some(files))
    # The test list was published twice: first without captions.
    kept = dict.fromkeys(clip for clip in clips if clip.captions or clip.id not in described)
    return [Entry(clip, cut_or_uncut(clip.id)) for clip in kept]
