"""Tell the user of the columns that were not read, so that no caption or span is dropped in silence."""

import logging
import re
from collections import defaultdict
from typing import Any

from featurize.clip import SPLIT_NAMES
from featurize.errors import InputError, argument, some
from featurize.inputs.annotations.cells import is_missing
from featurize.inputs.annotations.columns import TABLE_NAMES, ColumnMap, Roles, plain

log = logging.getLogger(__name__)
DESCRIBING_ROLES = ("caption", "split", "start", "end", "span")
SAMPLED_VALUES = 50
SHOWN_COLUMNS = 12
WORDS_IN_A_SENTENCE = 3
SENTENCE_WITHOUT_SPACES = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{5}")  # Thai, Lao, Japanese, Chinese
# Text under these names is about the file, not about what it shows. VATEX's two are chosen by language.
NOT_CAPTIONS = re.compile(
    r"(note|comment|remark|title|source|licen[cs]e|copyright|author|uploader|channel|category|label|class|tag|location)s?"
    r"|.*(url|path|file|filename|date)|encap|chcap"
)
TIME_NAME = re.compile(r"(start|begin|end|stop)(frame|ms|milli|time|sec|idx|index|offset|point).*|.+(start|end)(time)?")


class UnreadColumns:
    """Watches the records of one file, and then reports on the columns that had no role."""

    def __init__(self, path: object, columns: ColumnMap) -> None:
        self._path = path
        self._columns = columns
        self._names: dict[str, None] = {}
        self._roles: set[str] = set()
        self._samples: dict[str, list[Any]] = defaultdict(list)
        self._beside_a_caption: set[str] = set()
        self._has_layout = False
        self._last_roles: Roles | None = None
        self._unread_spans: dict[str, Any] = {}

    def add(self, fields: dict[str, Any], roles: Roles, skipped: tuple[str, ...] = ()) -> None:
        """Note one record. `skipped` names columns without a role that are read in another way."""
        if roles is not self._last_roles:  # which stand for the same columns
            self._note_columns(fields, roles)
        for name in roles.unread:
            if name not in skipped and len(self._samples[name]) < SAMPLED_VALUES and fields[name] not in (None, ""):
                self._samples[name].append(fields[name])

    def _note_columns(self, fields: dict[str, Any], roles: Roles) -> None:
        self._last_roles = roles
        self._names.update(dict.fromkeys(fields))
        self._roles.update(roles.column)
        self._has_layout |= bool(roles.layout.choices)
        if roles.captions:
            self._roles.add("caption")
            self._beside_a_caption.update(roles.unread)

    def add_unread_span(self, name: str, value: Any) -> None:
        """Note a value in the column of spans that is no span."""
        if not is_missing(value) and value != []:
            self._unread_spans.setdefault(name, value)

    def _sentence_columns(self) -> list[str]:
        """The unread columns that look like captions: at least half of their values are sentences."""
        if "caption" in self._columns.chosen:
            return []
        names = [name for name in self._samples if not NOT_CAPTIONS.fullmatch(plain(name.rpartition(".")[2]))]
        samples = self._samples
        return [name for name in names if 2 * sum(map(_holds_sentence, samples[name])) >= max(1, len(samples[name]))]

    def _text_columns(self) -> list[str]:
        return [name for name, values in self._samples.items() if any(map(_holds_text, values))]

    def check_lost_captions(self, must_tell_something: bool = False) -> None:
        """Raise InputError if a record's only sentences are unread.

        With `must_tell_something`, any unread text is refused in a file that gives no caption, split or span.
        """
        lost = [name for name in self._sentence_columns() if name not in self._beside_a_caption]
        tells_nothing = self._roles.isdisjoint(DESCRIBING_ROLES) and not self._has_layout
        if not lost and must_tell_something and tells_nothing and "caption" not in self._columns.chosen:
            lost = self._text_columns()
        if lost:
            raise InputError(
                f"{self._path} has text under {some(map(repr, lost))}, which is not a known name for captions."
                f" If it is the caption, add {_choice('caption', lost[0])}."
                f" If not, add {_choice('caption', None)} instead."
            )

    def report(self, captions_expected: bool) -> None:
        """Log what was not read, with a warning where that may be a caption or a span."""
        unread = list(self._samples)
        if unread:
            log.info("%s: these columns are not read: %s", self._path, some(unread, SHOWN_COLUMNS))
        for name, value in self._unread_spans.items():
            log.warning("%s: no span is taken from %.60r under %s. Write one as [start, end].", self._path, value, name)
        if self._has_layout and "caption" in self._roles:
            return
        if sentences := self._sentence_columns():
            choice = _choice("caption", sentences[0])
            log.warning("%s: the text under %s is not read. %s reads it.", self._path, some(sentences), choice)
        else:
            self._warn_of_no_captions(captions_expected)
        self._warn_of_times(unread)
        self._warn_of_splits()

    def check_chosen_columns(self) -> None:
        """Raise InputError if a column that the user named is not there."""
        present = set(map(plain, self._names))
        for role, names in self._columns.chosen.items():
            absent = [name for name in names if plain(name) not in present]
            if absent and self._names:
                raise InputError(
                    f"{self._path} has no column {absent[0]!r} to take the {role} from."
                    f" It has: {some(self._names, SHOWN_COLUMNS)}."
                )

    def _warn_of_no_captions(self, captions_expected: bool) -> None:
        if "caption" in self._roles or "caption" in self._columns.chosen:
            return
        texts = self._text_columns()
        if texts or (captions_expected and self._roles.isdisjoint(DESCRIBING_ROLES)):
            hint = f" If the captions are under {some(texts)}, add {_choice('caption')}." if texts else ""
            log.warning("%s has no `caption` column.%s", self._path, hint)

    def _warn_of_splits(self) -> None:
        if "split" in self._roles or "split" in self._columns.chosen:
            return
        for name, values in self._samples.items():
            if values and all(isinstance(value, str) and value.lower() in SPLIT_NAMES for value in values):
                log.warning("%s: no split is taken from %s. %s takes it.", self._path, name, _choice("split", name))

    def _warn_of_times(self, unread: list[str]) -> None:
        if "span" in self._roles or not self._columns.chosen.keys().isdisjoint(("start", "end", "duration")):
            return
        times = [name for name in unread if TIME_NAME.fullmatch(plain(name)) or plain(name) in ("from", "to", "stop")]
        if times and not self._roles.issuperset(("start", "end")):
            log.warning(
                "%s: no span is taken from %s. If those are seconds, add %s.",
                self._path,
                some(times),
                argument("columns", {"start": "NAME", "end": "NAME"}),
            )
        elif pairs := [name for name in unread if _holds_spans(name, self._samples[name])]:
            log.warning("%s: no span is taken from %s. %s takes one.", self._path, some(pairs), _choice("span"))
        elif "start" in self._roles and "end" not in self._roles and "duration" in map(plain, unread):
            choice = _choice("duration", "duration")
            log.warning("%s: each span runs to its video's end. %s ends it sooner.", self._path, choice)


def _choice(role: str, name: str | None = "NAME") -> str:
    """The argument that gives a column this role."""
    return argument("columns", {role: name})


def _holds_spans(name: str, values: list[Any]) -> bool:
    return plain(name) in TABLE_NAMES["span"] and any(isinstance(value, list) for value in values)


def _texts(value: Any) -> list[str]:
    """The strings in a value, down to those of a list of objects."""
    items = value if isinstance(value, list) else [value]
    texts = []
    for item in items:
        inner = item.values() if isinstance(item, dict) else [item]
        texts += [text for text in inner if isinstance(text, str)]
    return texts


def _holds_text(value: Any) -> bool:
    return any(character.isalpha() for text in _texts(value) for character in text)


def _holds_sentence(value: Any) -> bool:
    return any(map(_is_sentence, _texts(value)))


def _is_sentence(text: str) -> bool:
    words = [word for word in text.split() if not re.search(r"[0-9/\\_]", word)]
    return len(words) >= WORDS_IN_A_SENTENCE or SENTENCE_WITHOUT_SPACES.search(text) is not None
