"""MSR-VTT's `*videodatainfo.json` files."""

from collections import defaultdict

from featurize.clip import Clip, Span
from featurize.files.documents import check, read_json
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema


class _Video(Schema):
    video_id: str
    split: str


class _Sentence(Schema):
    video_id: str
    caption: str


class _File(Schema):
    videos: list[_Video]
    sentences: list[_Sentence] = []


def read(files: list[str], descriptor: Descriptor) -> list[Entry]:
    parsed = [check(_File, read_json(file), file) for file in files]
    described = {video.video_id for file in parsed if file.sentences for video in file.videos}
    entries = []
    for file in parsed:
        captions: dict[str, list[str]] = defaultdict(list)
        for sentence in file.sentences:
            captions[sentence.video_id] += [sentence.caption] * bool(sentence.caption.strip())
        # The test list was published twice: first without its sentences.
        splits = [(v.video_id, v.split) for v in file.videos if file.sentences or v.video_id not in described]
        unlisted = [(name, None) for name in captions.keys() - {name for name, _ in splits}]
        for name, split in [*splits, *sorted(unlisted)]:
            entries.append(Entry(Clip(name, split=split, captions=tuple(captions[name])), (Span(name),)))
    return entries
