"""Read reference captions from any file that holds them."""

from collections.abc import Collection
from pathlib import Path

from featurize.clip import Clip, split_name
from featurize.errors import InputError
from featurize.files.documents import PathLike, read_json, read_text
from featurize.files.listing import suffix, walk
from featurize.inputs.captions import gather, json_lines, read_captions
from featurize.inputs.datasets import read_annotations
from featurize.inputs.manifest import read_manifest


def _dataset_of_json(data: object) -> str | None:
    first = (
        next(iter(data.values() if isinstance(data, dict) else data), None) if isinstance(data, dict | list) else None
    )
    if isinstance(data, dict) and "videos" in data:
        return "msrvtt"
    if isinstance(first, dict):
        return "vatex" if "videoID" in first else "activitynet" if "timestamps" in first else None
    return None


def _clips(location: str) -> list[tuple[Clip, str | None]]:
    """Each clip, and the other name that people know it by."""
    dataset, kind = None, suffix(location)
    if kind == ".json":
        data = read_json(location)
        dataset = _dataset_of_json(data)
        if dataset is None and not location.endswith("_label.json"):
            return [
                (clip, f"video{clip.id}" if clip.id.isdigit() else None) for clip in gather(json_lines(data, location))
            ]
        dataset = dataset or "msvd"
    elif kind == ".txt" or (kind == ".csv" and "workerid" in read_text(location)[:1000].lower()):
        dataset = "msvd"
    if dataset:
        return [(entry.clip, entry.alias) for entry in read_annotations(dataset, [location])]
    if kind == ".jsonl":
        try:
            return [(clip, None) for clip in read_manifest(location)]
        except InputError:
            pass  # it may have a line for each caption, which the reader below takes
    return [(clip, None) for clip in gather(read_captions([location]))]


def read_references(path: PathLike, split: str | None = None, like: Collection[str] = ()) -> dict[str, list[str]]:
    """Captions by clip, from a manifest, a COCO file, a table, or a dataset's own file (zipped or not).

    MSVD's clips have two names, and MSR-VTT's COCO files number theirs. Those that match `like` are used.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no file of references at {path}.")
    zipped = suffix(str(path)) == ".zip"
    files = [file for file in walk(Path(path), zips=True) if not zipped or suffix(file) == ".json"]
    clips = [(clip, alias) for file in files for clip, alias in _clips(file)]
    if split and any(clip.split for clip, _ in clips):
        clips = [(clip, alias) for clip, alias in clips if clip.split == split_name(split)]
    by_alias = sum(alias in like for _, alias in clips) > sum(clip.id in like for clip, _ in clips)
    return {(by_alias and alias) or clip.id: list(clip.captions) for clip, alias in clips}
