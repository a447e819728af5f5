"""A run's log: a line of JSON for each epoch."""

import json
from pathlib import Path
from typing import Literal, TypedDict

from featurize.files.atomic import write_file
from featurize.files.documents import parse_json, read_lines

LOG = "log.jsonl"
Stage = Literal["teacher", "self-critical"]
TEACHER: Stage = "teacher"
SELF_CRITICAL: Stage = "self-critical"


class Epoch(TypedDict):
    """`best` says that this epoch's weights replaced those that were kept before it."""

    epoch: int
    stage: Stage
    train_loss: float
    learning_rate: float
    val_loss: float
    val_cider: float
    best: bool
    seconds: float


def read_log(folder: Path) -> list[Epoch]:
    if not (folder / LOG).exists():
        return []
    return [parse_json(line, where) for where, line in read_lines(folder / LOG)]


def write_log(folder: Path, epochs: list[Epoch]) -> None:
    write_file(folder / LOG, "".join(json.dumps(epoch) + "\n" for epoch in epochs))
