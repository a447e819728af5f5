"""MSVD, from any of its four forms: `sents_*`, `AllVideoDescriptions.txt`, the corpus CSV, or a label file."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import pydantic

from featurize.clip import Clip, Span
from featurize.errors import InputError, some
from featurize.files.documents import check, read_json, read_lines
from featurize.files.listing import suffix
from featurize.inputs.datasets.entry import Descriptor, Entry, Schema, cut_or_uncut, matches
from featurize.inputs.annotations.table import read_table

log = logging.getLogger(__name__)
COLUMNS = {"videoid", "start", "end", "description"}


class _Label(Schema):
    id: str
    caption: list[str]


def _corpus(file: str) -> Iterator[tuple[str, str]]:
    left_out: Counter[str] = Counter()
    for where, row in read_table(file, COLUMNS.issubset, "VideoID, Start, End and Description"):
        if row.get("language", "english").lower() != "english":
            left_out["in other languages"] += 1
        elif not all(row[column] for column in COLUMNS):
            left_out["with an empty cell"] += 1
        elif row["videoid"].startswith("#"):
            left_out[f"whose id a spreadsheet has turned into {row['videoid']}"] += 1
        elif not all(re.fullmatch(r"\d+(\.0*)?", row[column]) for column in ("start", "end")):
            raise InputError(f"{where}: Start and End must be whole seconds, not {row['start']!r} and {row['end']!r}.")
        else:
            yield f"{row['videoid']}_{float(row['start']):.0f}_{float(row['end']):.0f}", row["description"]
    for reason, count in left_out.items():
        log.info("%s: left out %s rows %s", file, f"{count:,}", reason)


def _pairs(file: str) -> Iterator[tuple[str, str]]:
    if suffix(file) in (".csv", ".tsv"):
        yield from _corpus(file)
    elif suffix(file) == ".json":
        for label in check(pydantic.RootModel[list[_Label]], read_json(file), file).root:
            yield from ((label.id.removesuffix(".avi"), caption) for caption in label.caption)
    else:
        for where, line in read_lines(file):
            name, *rest = line.split(maxsplit=1)
            if not line.startswith("#"):
                if not re.fullmatch(r"vid\d+|.+_\d+_\d+", name):
                    raise InputError(f"{where} does not start with an MSVD id, such as vid1 or -4wsuPCjDBc_5_15.")
                yield name, "".join(rest)


def _split(name: str, descriptor: Descriptor) -> str:
    if number := re.fullmatch(r"vid(\d+)", name):
        train, val = descriptor.expected["train"], descriptor.expected["val"]
        return "train" if int(number[1]) <= train else "val" if int(number[1]) <= train + val else "test"
    return next((split for split in ("test", "val") if name >= descriptor.split_starts[split]), "train")


def read(files: list[str], descriptor: Descriptor) -> list[Entry]:
    mappings = [file for file in files if matches(file, descriptor.companions)]
    numbered = {name: number for file in mappings for name, number in _pairs(file)}
    named = {number: name for name, number in numbered.items()}
    captions: dict[str, list[str]] = defaultdict(list)
    for file in files:
        for name, caption in _pairs(file) if file not in mappings else ():
            captions[named.get(name, name)] += [caption] * bool(caption.strip())
    if numbered and (extra := captions.keys() - numbered.keys()):
        log.info("Left out %d clips that are not in %s: %s", len(extra), mappings[0], some(sorted(extra), 3))
        captions = defaultdict(list, {name: lines for name, lines in captions.items() if name in numbered})
    return [
        Entry(
            Clip(name, split=_split(name, descriptor), captions=tuple(lines)),
            (*cut_or_uncut(name), Span(numbered.get(name, name))),
            numbered.get(name),
        )
        for name, lines in sorted(captions.items())
    ]
