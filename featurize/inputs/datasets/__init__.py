"""The clips of a published dataset. Each has a descriptor in `manifests/`, and a module here that reads its files."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import featurize_manifests

from featurize.clip import Clip
from featurize.errors import InputError, counted, some, unknown
from featurize.files.documents import PathLike, check, read_yaml
from featurize.files.listing import ARCHIVES, MEDIA, VIDEO, suffix
from featurize.files.locations import absolute, pure_path, size_of
from featurize.inputs.annotations.columns import language_code
from featurize.inputs.datasets import activitynet, msrvtt, msvd, vatex
from featurize.inputs.datasets.entry import Descriptor, Entry, matches
from featurize.inputs.datasets.search import FilesByStem, files_beside, files_under, pick, pick_first_form
from featurize.inputs.scanning import frame_folders

log = logging.getLogger(__name__)
FOLDER = Path(featurize_manifests.__file__).parent
READERS = {"activitynet": activitynet.read, "msrvtt": msrvtt.read, "msvd": msvd.read, "vatex": vatex.read}


class Places(NamedTuple):
    """Where the user says that a dataset is. The parts that are not named are looked for under the root."""

    root: PathLike | None
    annotations: Sequence[PathLike]
    videos: Sequence[PathLike]
    audio: PathLike | None


def descriptors() -> dict[str, Descriptor]:
    """Each dataset's descriptor, by its name."""
    return {name: check(Descriptor, read_yaml(FOLDER / f"{name}.yaml"), name) for name in READERS}


def canonical_name(name: str) -> str:
    """`msrvtt` for `MSR-VTT`, and `msvd` for `youtube2text`. Raises InputError for an unknown dataset."""
    names: dict[str, str] = {}
    for own, descriptor in descriptors().items():
        names |= dict.fromkeys([own, *descriptor.aliases], own)
    plain = name.lower().replace("-", "").replace("_", "")
    if plain not in names:
        raise unknown("dataset", name, names)
    return names[plain]


def read_annotations(name: str, files: list[str], others: Sequence[str] = (), language: str = "en") -> list[Entry]:
    """The entries of a dataset's own files. A companion file is looked for beside them, and among `others`."""
    descriptor = descriptors()[name]
    candidates = dict.fromkeys([*files_beside(files, descriptor.companions), *others])
    companions = pick(files, descriptor.companions) or pick(candidates, descriptor.companions)
    return READERS[name](list(dict.fromkeys([*files, *companions])), descriptor, language)


def load(
    dataset: str, places: Places, need_videos: bool, language: str | None = None, frame_rate: float | None = None
) -> tuple[list[Clip], dict[str, int]]:
    """The clips, and how many each split should have. An absent video gets the path that it would have.

    Without `need_videos` it gets none. With `frame_rate`, a video may be a folder of frames.

    Raises InputError if the annotations are not found or cannot be read, and for a language that the dataset does not
    have.
    """
    name = canonical_name(dataset)
    descriptor = descriptors()[name]
    code = language_code(language)
    if code not in descriptor.languages:
        raise InputError(f"{name} is read in English only. `language={code!r}` goes with `dataset='vatex'`.")
    usual_root = Path("data", name)
    root = places.root or (usual_root if usual_root.is_dir() else Path())
    needs_root = not places.annotations or (need_videos and not places.videos)
    under_root = files_under([root], "`root=`") if needs_root else []

    named = [absolute(path) for path in places.annotations if _is_plain_file(path)]
    folders = [path for path in places.annotations if not _is_plain_file(path)]
    searched = files_under(folders, "`annotations=`") if places.annotations else under_root
    files = named + pick_first_form(searched, descriptor.annotations)
    if not files:
        usual = ", ".join(dict.fromkeys(pattern for form in descriptor.annotations for pattern in form))
        where = some(places.annotations) or absolute(root)
        raise InputError(
            f"Found no {name} annotations ({usual}) under {where}. Say where with `root=` or `annotations=`."
        )
    if _needs_split_lists(files, descriptor):
        files += pick_first_form(searched or under_root, descriptor.split_lists)
    log.info("%s: reading %s", descriptor.title, some(pure_path(file).name for file in files))
    entries = read_annotations(name, files, searched, code)

    if not (need_videos or needs_root or places.videos):
        has_root = root != Path() and size_of(absolute(root)) is not None
        under_root = files_under([root], "`root=`") if has_root else []
    video_files = files_under(places.videos, "`videos=`") if places.videos else under_root
    folder = absolute(places.videos[0] if places.videos else root)
    clips = _with_videos(entries, video_files, folder, frame_rate)
    if not need_videos:
        clips = [clip if size_of(clip.video or "") is not None else entry.clip for clip, entry in zip(clips, entries)]
    if places.audio:
        clips = _with_sound(clips, entries, places.audio)
    return clips, descriptor.expected_from(files)


def _is_plain_file(path: PathLike) -> bool:
    return Path(absolute(path)).is_file() and suffix(str(path)) not in ARCHIVES


def _needs_split_lists(files: list[str], descriptor: Descriptor) -> bool:
    """Whether all of these files are of a form that leaves the splits to other files."""
    return all(matches(file, descriptor.without_splits) for file in files)


def _with_videos(entries: list[Entry], files: list[str], folder: str, frame_rate: float | None) -> list[Clip]:
    frames = set(frame_folders(files)) if frame_rate else set()
    videos = FilesByStem((file for file in files if suffix(file) in VIDEO), "`videos=`", sorted(frames))
    clips = []
    for entry in entries:
        first = entry.places[0]
        video = videos.find(entry) or first._replace(location=f"{folder}/{first.location}.mp4")
        fps = frame_rate if video.location in frames else None
        clips.append(dataclasses.replace(entry.clip, video=video.location, start=video.start, end=video.end, fps=fps))
    if unlisted := videos.unused():
        log.info("Not in the annotations: %s (%s)", counted(len(unlisted), "video"), some(unlisted, 3))
    return clips


def _with_sound(clips: list[Clip], entries: list[Entry], folder: PathLike) -> list[Clip]:
    sounds = FilesByStem((file for file in files_under([folder], "`audio=`") if suffix(file) in MEDIA), "`audio=`")
    with_sound = []
    for clip, entry in zip(clips, entries):
        if sound := sounds.find(entry):
            clip = dataclasses.replace(clip, audio=sound.location, audio_start=sound.start, audio_end=sound.end)
        with_sound.append(clip)
    found = sum(bool(clip.audio) for clip in with_sound)
    log.info("Sound files in %s: %s of %s", folder, f"{found:,}", counted(len(clips), "clip"))
    return with_sound
