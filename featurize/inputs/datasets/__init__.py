"""Find a published dataset's annotations and videos by their usual names, unpacked or zipped."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import featurize_manifests

from featurize.clip import Clip, Span
from featurize.errors import InputError, some, unknown
from featurize.files.documents import PathLike, check, read_yaml
from featurize.files.listing import SOUND, VIDEO, suffix, walk
from featurize.files.locations import absolute, fingerprint, is_url, pure_path
from featurize.inputs.datasets import activitynet, msrvtt, msvd, vatex
from featurize.inputs.datasets.entry import Descriptor, Entry, matches

log = logging.getLogger(__name__)
FOLDER = Path(featurize_manifests.__file__).parent
READERS = {"activitynet": activitynet.read, "msrvtt": msrvtt.read, "msvd": msvd.read, "vatex": vatex.read}


def descriptors() -> dict[str, Descriptor]:
    return {name: check(Descriptor, read_yaml(FOLDER / f"{name}.yaml"), name) for name in READERS}


def canonical_name(name: str) -> str:
    names = {alias: own for own, descriptor in descriptors().items() for alias in (own, *descriptor.aliases)}
    if (plain := name.lower().replace("-", "").replace("_", "")) not in names:
        raise unknown("dataset", name, names)
    return names[plain]


def _files(paths: Iterable[PathLike], option: str) -> list[str]:
    found: list[str] = []
    for path in paths:
        if not is_url(str(path)) and not Path(path).expanduser().exists():
            raise InputError(f"{option}: there is no file or folder {path}.")
        found += walk(absolute(path), zips=True)
    return found


def _one_of(copies: list[str], option: str) -> str:
    """An unpacked file wins over a zipped one. Others of one name must be copies."""
    copies = [location for location in copies if not location.startswith("zip://")] or copies
    if len(copies) > 1 and len(set(map(fingerprint, copies))) > 1:
        raise InputError(f"{copies[0]} and {copies[1]} differ, and either could be meant. Choose with {option}.")
    return copies[0]


def _pick(files: list[str], patterns: list[str]) -> list[str]:
    by_name = defaultdict(list)
    for file in files:
        if matches(file, patterns):
            by_name[pure_path(file).name].append(file)
    return [_one_of(copies, "--annotations") for copies in by_name.values()]


def read_annotations(name: str, files: list[str], others: Sequence[str] = ()) -> list[Entry]:
    """A file that goes with the annotations is looked for among `others`, and beside them."""
    descriptor = descriptors()[name]
    beside = [
        str(path) for file in files for pattern in descriptor.companions for path in Path(file).parent.glob(pattern)
    ]
    companions = _pick(files, descriptor.companions) or _pick(
        list(dict.fromkeys([*beside, *others])), descriptor.companions
    )
    return READERS[name](list(dict.fromkeys([*files, *companions])), descriptor)


class _Stems:
    def __init__(self, files: list[str], suffixes: frozenset[str], option: str) -> None:
        self.option, self.used = option, set[str]()
        self.files = defaultdict(list)
        for file in files:
            if suffix(file) in suffixes:
                self.files[pure_path(file).stem].append(file)

    def find(self, entry: Entry) -> Span | None:
        for place in entry.places:
            if copies := self.files.get(place.location):
                self.used.add(place.location)
                sound = [file for file in copies if suffix(file) in SOUND]
                return place._replace(location=_one_of(sound or copies, self.option))
        return None


def load(
    dataset: str,
    root: PathLike | None,
    annotations: Sequence[PathLike],
    videos: Sequence[PathLike],
    audio: PathLike | None,
    need_videos: bool,
) -> tuple[list[Clip], dict[str, int]]:
    """The clips, and how many each split should have. An absent video gets the path that it would have."""
    name = canonical_name(dataset)
    descriptor = descriptors()[name]
    root = root or (Path("data", name) if Path("data", name).is_dir() else Path())
    under_root = _files([root], "--root") if not annotations or (need_videos and not videos) else []
    named = [absolute(path) for path in annotations if Path(path).is_file() and suffix(str(path)) != ".zip"]
    searched = (
        _files([path for path in annotations if absolute(path) not in named], "--annotations")
        if annotations
        else under_root
    )
    files = named + next(filter(None, (_pick(searched, form) for form in descriptor.annotations)), [])
    if not files:
        usual = ", ".join(pattern for form in descriptor.annotations for pattern in form)
        where = some(annotations) or absolute(root)
        raise InputError(
            f"Found no {name} annotations ({usual}) under {where}. Say where with --root or --annotations."
        )
    log.info("%s: reading %s", descriptor.title, some(pure_path(file).name for file in files))
    entries = read_annotations(name, files, searched)
    if not need_videos:
        return [entry.clip for entry in entries], descriptor.expected

    pictures = _Stems(_files(videos, "--videos") if videos else under_root, VIDEO, "--videos")
    sounds = _Stems(_files([audio] if audio else [], "--audio"), VIDEO | SOUND, "--audio")
    folder, clips = absolute(videos[0] if videos else root), []
    for entry in entries:
        first = entry.places[0]
        video = pictures.find(entry) or first._replace(location=f"{folder}/{first.location}.mp4")
        clip = dataclasses.replace(entry.clip, video=video.location, start=video.start, end=video.end)
        if sound := sounds.find(entry):
            clip = dataclasses.replace(clip, audio=sound.location, audio_start=sound.start, audio_end=sound.end)
        clips.append(clip)
    if unlisted := sorted(pictures.files.keys() - pictures.used):
        log.info("%s videos are not in the annotations: %s", f"{len(unlisted):,}", some(unlisted, 3))
    if audio:
        log.info(
            "%s of %s clips have a sound file in %s",
            f"{sum(bool(c.audio) for c in clips):,}",
            f"{len(clips):,}",
            audio,
        )
    return clips, descriptor.expected
