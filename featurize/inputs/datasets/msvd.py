"""MSVD, from any of its four forms: `sents_*`, `AllVideoDescriptions.txt`, the corpus CSV, or a label file."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import pydantic

from featurize.clip import Clip, Span
from featurize.errors import InputError, counted, some
from featurize.files.documents import check, read_json, read_lines, read_text
from featurize.files.listing import suffix
from featurize.inputs.annotations import table
from featurize.inputs.annotations.columns import plain
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, cut_or_uncut, matches

log = logging.getLogger(__name__)
CORPUS_COLUMNS = frozenset(["videoid", "start", "end", "description"])
WHOLE_SECONDS = re.compile(r"\d+(\.0*)?")


class _Label(Schema):
    id: str
    caption: list[str]


def read(files: list[str], descriptor: Descriptor, language: str) -> list[Entry]:
    """An entry for each clip, with its English captions. Raises InputError for a file of another form.

    A clip has a name, such as `-4wsuPCjDBc_5_15`, and a number, such as `vid1`. `youtube_mapping.txt` joins the two.
    """
    mappings = [file for file in files if matches(file, descriptor.companions)]
    number_of = {name: number for file in mappings for name, number in _pairs(file)}
    name_of = {number: name for name, number in number_of.items()}
    captions: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if file in mappings:
            continue
        for name, caption in _pairs(file):
            own = captions[name_of.get(name, name)]
            if caption.strip():
                own.append(caption)
    unmapped = captions.keys() - number_of.keys() if number_of else set()
    if unmapped:
        log.info("Left out %s not in %s: %s", counted(len(unmapped), "clip"), mappings[0], some(sorted(unmapped), 3))
    entries = []
    for name in sorted(captions.keys() - unmapped):
        clip = Clip(name, split=_standard_split(name, descriptor), captions=tuple(captions[name]))
        places = (*cut_or_uncut(name), Span(number_of.get(name, name)))
        entries.append(Entry(clip, places, alias=number_of.get(name)))
    return entries


def _standard_split(name: str, descriptor: Descriptor) -> str:
    numbered = re.fullmatch(r"vid(\d+)", name)
    if numbered is None:
        return next((split for split in ("test", "val") if name >= descriptor.split_starts[split]), "train")
    last_train = descriptor.expected["train"]
    last_val = last_train + descriptor.expected["val"]
    if int(numbered[1]) <= last_train:
        return "train"
    return "val" if int(numbered[1]) <= last_val else "test"


def _pairs(file: str) -> Iterator[tuple[str, str]]:
    """A clip's name or number, and one caption."""
    if suffix(file) in (".csv", ".tsv"):
        return _corpus_pairs(file)
    return _label_pairs(file) if suffix(file) == ".json" else _text_pairs(file)


def _label_pairs(file: str) -> Iterator[tuple[str, str]]:
    for label in check(pydantic.RootModel[list[_Label]], read_json(file), file).root:
        for caption in label.caption:
            yield label.id.removesuffix(".avi"), caption


def _text_pairs(file: str) -> Iterator[tuple[str, str]]:
    for where, line in read_lines(file):
        if line.startswith("#"):
            continue
        name, *rest = line.split(maxsplit=1)
        if not re.fullmatch(r"vid\d+|.+_\d+_\d+", name):
            raise InputError(f"{where} does not start with an MSVD id, such as vid1 or -4wsuPCjDBc_5_15.")
        yield name, "".join(rest)


def _rate_header(names: list[str]) -> int:
    return table.SURELY_A_HEADER if CORPUS_COLUMNS.issubset(map(plain, names)) else table.NOT_A_HEADER


def _corpus_pairs(file: str) -> Iterator[tuple[str, str]]:
    left_out: Counter[str] = Counter()
    for record in table.read_table(read_text(file), file, _rate_header, "VideoID, Start, End and Description"):
        row = {plain(name): cell for name, cell in record.fields.items()}
        if row.get("language", "english").lower() != "english":
            left_out["in other languages"] += 1
        elif not all(row[column] for column in CORPUS_COLUMNS):
            left_out["with an empty cell"] += 1
        elif row["videoid"].startswith("#"):
            left_out[f"whose id a spreadsheet has turned into {row['videoid']}"] += 1
        elif WHOLE_SECONDS.fullmatch(row["start"]) and WHOLE_SECONDS.fullmatch(row["end"]):
            yield f"{row['videoid']}_{float(row['start']):.0f}_{float(row['end']):.0f}", row["description"]
        else:
            raise InputError(
                f"{record.where}: Start and End must be whole seconds, not {row['start']!r} and {row['end']!r}."
            )
    for reason, count in left_out.items():
        log.info("%s: left out %s %s", file, counted(count, "row"), reason)
