"""Decide what each column of a table, or key of a JSON object, stands for.

This is the one mapping that every file goes through. The user's choice comes first, then the layout of a known
dataset, then the usual names. Names are compared by their letters and digits alone, in lower case.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from featurize.errors import InputError, unknown

ColumnChoices = Mapping[str, str | Sequence[str] | None]
FileKind = Literal["table", "json", "manifest"]

ROLES = (
    "video",
    "id",
    "caption",
    "label",
    "split",
    "start",
    "end",
    "duration",
    "span",
    "audio",
    "audio_start",
    "audio_end",
    "fps",
)
TIME_ENDINGS = ("", "time", "s", "sec", "secs", "seconds", "times", "timesec", "timeseconds", "timestamp")


def _time_names(*words: str) -> tuple[str, ...]:
    return tuple(word + ending for word in words for ending in TIME_ENDINGS)


# For each role, the usual names in order of preference.
VIDEO_NAMES = ("video", "videopath", "videofile", "videoname", "file", "filename", "filepath", "path", "videofilename")
ID_NAMES = ("videoid", "clipid", "clip", "imageid", "id", "name", "clipname", "vid", "vidname", "youtubeid", "ytid")
LABEL_NAMES = ("givenlabel", "label", "labelname", "class", "classname", "category")
TABLE_NAMES = {
    "video": VIDEO_NAMES,
    "id": ID_NAMES,
    "label": LABEL_NAMES,
    "split": ("split", "subset", "set"),
    "start": _time_names("start", "begin"),
    "end": _time_names("end", "stop"),
    "span": ("segment", "timestamps", "timestamp", "span", "ts"),
}
SOUND_NAMES = {"audio": ("audio",), "audio_start": _time_names("audiostart"), "audio_end": _time_names("audioend")}
USUAL_NAMES: dict[FileKind, dict[str, tuple[str, ...]]] = {
    "table": TABLE_NAMES,
    "json": {**TABLE_NAMES, **SOUND_NAMES, "id": ("videoid", "imageid", "id", *ID_NAMES)},
    # People keep keys of their own in a manifest, so fewer names have a meaning there.
    "manifest": {
        "video": VIDEO_NAMES,
        "id": ("id", *ID_NAMES),
        "label": LABEL_NAMES,
        "split": ("split",),
        "start": _time_names("start"),
        "end": _time_names("end"),
        "fps": ("fps",),
        **SOUND_NAMES,
    },
}
# Beside a video column, these give the clip its id. Other id columns only stand in for an absent video column.
CLIP_ID_NAMES: dict[FileKind, tuple[str, ...]] = {
    "table": (),
    "json": ("videoid", "imageid", "id"),
    "manifest": ("id",),
}
CAPTION_WORDS = ("caption", "text", "sentence", "description")
SHORT_CAPTION_WORDS = ("cap", "desc", "txt", "prompt", "raw")
# Taken for the caption where no usual name is there, and only one column has such a name.
LIKELY_CAPTION_NAME = re.compile(
    r"(en|english|video|clip|gt|short|long)?(caption|sentence|description|cap|desc)s?(en|english|text)?"
    r"|summary|narrations?|sents?"
)
INDEX_NAME = re.compile(r"|index|level0|indexlevel\d+|unnamed\d+")  # what pandas calls the column of row labels
LANGUAGES = {"en": "en", "english": "en", "zh": "zh", "zhcn": "zh", "ch": "zh", "cn": "zh", "chinese": "zh"}


@dataclass(frozen=True)
class Layout:
    """A published dataset's file whose columns mislead. It is known by having all of the `signature`."""

    signature: frozenset[str]
    choices: Mapping[str, tuple[str, ...]]
    caption_separator: str | None = None
    split_in_file_name: bool = False


CHARADES = Layout(
    frozenset(["id", "subject", "scene", "script", "descriptions"]),
    {"caption": ("descriptions",)},
    caption_separator=";",
    split_in_file_name=True,
)
WEBVID_CHOICES = {"caption": ("name",), "id": ("videoid",)}
LAYOUTS = (
    CHARADES,
    Layout(frozenset(["videoid", "name", "pagedir"]), WEBVID_CHOICES, split_in_file_name=True),
    Layout(frozenset(["videoid", "name", "contenturl"]), WEBVID_CHOICES, split_in_file_name=True),
)
# MSR-VTT's `start time` and `end time` say where on YouTube a clip was cut from. Its videos are already cut.
MSRVTT = Layout(frozenset(["video_id", "start time", "end time", "category"]), {"start": (), "end": ()})
VATEX_CAPTIONS = {"en": "encap", "zh": "chcap"}
NO_LAYOUT = Layout(frozenset(), {})


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name as it is compared: `Start Time` and `start_time` both give `starttime`."""
    return re.sub(r"[\W_]", "", name).lower()


def language_code(language: str | None) -> str:
    """Turn a language's name or code into "en" or "zh". None gives "en". Raises InputError for another language."""
    if language is None:
        return "en"
    if plain(language) not in LANGUAGES:
        raise unknown("language", language, VATEX_CAPTIONS)
    return LANGUAGES[plain(language)]


@dataclass(frozen=True)
class Roles:
    """The columns of one record by their role, in the file's own spelling."""

    column: Mapping[str, str]
    captions: tuple[str, ...]
    unread: tuple[str, ...]
    id_names_clip: bool
    layout: Layout

    @property
    def names_video(self) -> bool:
        """Whether a column says which video the record is about."""
        return "video" in self.column or "id" in self.column

    @property
    def describes_video(self) -> bool:
        """Whether a column gives a caption, a split or a span."""
        return bool(self.captions) or not self.column.keys().isdisjoint(("split", "start", "end", "span"))


@dataclass(frozen=True)
class ColumnMap:
    """Finds the roles of columns. `chosen` has the user's columns for some roles; none means that there is none."""

    chosen: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    language: str = "en"
    _known: dict[tuple[FileKind, tuple[str, ...]], Roles] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, choices: ColumnChoices | None, language: str | None = None) -> "ColumnMap":
        """Check a user's `{"caption": "desc"}`. Raises InputError for an unknown role or language."""
        chosen = {}
        for given, names in (choices or {}).items():
            role = "caption" if given.lower() == "captions" else given.lower()
            if role not in ROLES:
                raise InputError(f"Write a column as ROLE=NAME, such as caption=desc. {unknown('role', given, ROLES)}")
            listed = [names] if isinstance(names, str) else list(names or ())
            chosen[role] = tuple(name for name in listed if name)
            if role != "caption" and len(chosen[role]) > 1:
                raise InputError(f"Only one column can be the {role}, and {len(chosen[role])} are named.")
        return cls(chosen, language_code(language))

    def roles(self, names: Iterable[str], kind: FileKind) -> Roles:
        """The roles of these columns, in this kind of file."""
        key = (kind, tuple(names))
        if key not in self._known:
            self._known[key] = self._find_roles(*key)
        return self._known[key]

    def _find_roles(self, kind: FileKind, names: tuple[str, ...]) -> Roles:
        layout = _layout_of(names, self.language)
        fixed = {role: _matching(wanted, names) for role, wanted in self.chosen.items()}
        users = {name for found in fixed.values() for name in found}
        for role, wanted in layout.choices.items():
            fixed.setdefault(role, tuple(name for name in _matching(wanted, names) if name not in users))
        taken = {name for found in fixed.values() for name in found}
        free = tuple(name for name in names if name not in taken)

        found = {role: _matching(usual, free) for role, usual in USUAL_NAMES[kind].items()} | fixed
        captions = found.pop("caption") if "caption" in found else _caption_columns(free, kind)
        column = {role: matches[0] for role, matches in found.items() if matches}
        used = {*column.values(), *captions}
        if "video" in column and "id" not in fixed and plain(column.get("id", "")) == "name":
            used.remove(column["id"])  # beside a video's path, a name may well be its caption
        unread = tuple(name for name in names if name not in used and not INDEX_NAME.fullmatch(plain(name)))
        indexes = [name for name in free if INDEX_NAME.fullmatch(plain(name))]
        if indexes and captions and not unread and column.keys().isdisjoint(("video", "id")):
            column["id"] = indexes[0]
        id_names_clip = "id" in self.chosen or plain(column.get("id", "")) in CLIP_ID_NAMES[kind]
        return Roles(column, captions, unread, id_names_clip, layout)


def _layout_of(names: tuple[str, ...], language: str) -> Layout:
    if MSRVTT.signature.issubset(names):
        return MSRVTT
    plain_names = set(map(plain, names))
    if not plain_names.isdisjoint(VATEX_CAPTIONS.values()):
        return Layout(frozenset(), {"caption": (VATEX_CAPTIONS[language],)})
    return next((layout for layout in LAYOUTS if layout.signature <= plain_names), NO_LAYOUT)


def _matching(wanted: Iterable[str], names: tuple[str, ...]) -> tuple[str, ...]:
    """For each wanted name that is there, the column that has it. The exact spelling wins."""
    by_plain_name = {plain(name): name for name in reversed(names)}
    found = (name if name in names else by_plain_name.get(plain(name)) for name in wanted)
    return tuple(name for name in found if name is not None)


def _caption_columns(names: tuple[str, ...], kind: FileKind) -> tuple[str, ...]:
    """`caption`, `captions`, `caption1` and the like."""

    def named(*words: str) -> tuple[str, ...]:
        pattern = re.compile(rf"({'|'.join(words)})s?\d*")
        return tuple(name for name in names if pattern.fullmatch(plain(name)))

    if kind == "table" and named(*CAPTION_WORDS):
        return named(*CAPTION_WORDS)
    # In JSON, a `description` beside a `caption` is usually the uploader's text, and no caption.
    for word in (*CAPTION_WORDS, *SHORT_CAPTION_WORDS):
        if named(word):
            return named(word)
    likely = tuple(name for name in names if LIKELY_CAPTION_NAME.fullmatch(plain(name)))
    return likely if len(likely) == 1 else ()
