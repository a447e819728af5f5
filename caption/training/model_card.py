"""A run's README.md: its model, data, features and scores, in the form of a model card of the Hugging Face Hub."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import yaml

from caption.runs.local_paths import with_names_alone
from caption.runs.log import Epoch
from caption.runs.run import CAPTIONS, Run
from caption.runs.settings import PATH_KEYS
from featurize import Clip
from featurize.errors import counted
from featurize.files.atomic import write_file
from featurize.recipe import IMPORTED

MODEL_CARD = "README.md"
END_MARK = "<!-- `caption train` writes all above this line again. What you add below it is kept. -->"


def _code(text: object) -> str:
    """Any text as a span of code in a table's cell, where Markdown and HTML mean nothing."""
    line = " ".join(str(text).split()).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _json(value: Any) -> str:
    return json.dumps(with_names_alone(value), ensure_ascii=False)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def _front_matter(run: Run) -> str:
    metadata: dict[str, object] = {"pipeline_tag": "video-text-to-text", "tags": ["video-captioning", "featurize"]}
    if run.model.pretrained and run.model.pretrained.hub_name:
        metadata["base_model"] = run.model.pretrained.hub_name
        metadata["base_model_relation"] = "adapter"
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---"


def _usage(run: Run) -> str:
    has_imports = any(recipe.extractor == IMPORTED for recipe in run.recipes.values())
    source = "--store STORE" if has_imports else "--video holiday.mp4"  # imported features cannot be made from video
    return (
        f"```sh\ncaption decode RUN {source}\n```\n\n"
        "`RUN` is this folder, or its name on the Hugging Face Hub. It holds no code, and loading it runs none."
    )


def _data(train: Sequence[Clip], val: Sequence[Clip]) -> str:
    rows = []
    for name, clips in (("Training", train), ("Validation", val)):
        rows.append([name, f"{len(clips):,}", f"{sum(len(clip.captions) for clip in clips):,}"])
    return _table(["", "Clips", "Captions"], rows)


def _features(run: Run) -> str:
    rows = []
    for name, recipe in run.recipes.items():
        settings = {key: value for key, value in recipe.settings.items() if value is not None}
        weights = _code(recipe.weights) if recipe.weights else ""
        rows.append([_code(name), _code(recipe.extractor), _code(_json(settings)), weights])
    return _table(["Feature", "Extractor", "Settings", "Digest of its weights"], rows)


def _scores(history: Sequence[Epoch]) -> str:
    kept = [epoch for epoch in history if epoch["best"]][-1]
    rows = []
    for epoch in history:
        name = f"{epoch['epoch']} (kept)" if epoch is kept else epoch["epoch"]
        rows.append([name, f"{epoch['train_loss']:.3f}", f"{epoch['val_loss']:.3f}", f"{epoch['val_cider']:.3f}"])
    return _table(["Epoch", "Training loss", "Validation loss", "Validation CIDEr"], rows)


def _settings(run: Run) -> str:
    rows = []
    for key, value in run.settings.without_defaults().items():
        shown = PurePath(with_names_alone(value)).name if key in PATH_KEYS else _json(value)
        rows.append([_code(key), _code(shown)])
    return _table(["Setting", "Value"], rows)


def write_model_card(run: Run, store_name: str, train: Sequence[Clip], val: Sequence[Clip], log: list[Epoch]) -> None:
    """What a user has written below the end mark stays. A README.md without that mark is left alone."""
    path = run.folder / MODEL_CARD
    earlier = path.read_bytes() if path.exists() else END_MARK.encode() + b"\n"
    _, mark, users_part = earlier.partition(END_MARK.encode())
    if not mark:
        return
    weights = sum(parameter.numel() for parameter in run.model.trained_parameters())
    sections = [
        _front_matter(run),
        "# A video captioning model",
        f"The model {_code(run.settings.model)}, with {weights:,} weights that `caption train` has trained.",
        _usage(run),
        "## Data",
        f"It was trained on the store {_code(store_name)}. The training captions are in `{CAPTIONS}`, so sharing"
        " this folder shares them. A caption that the model writes may repeat one, or name things that a video lacks.",
        _data(train, val),
        "## Features",
        _features(run),
        "## Scores",
        f"CIDEr is that of greedy captions of {counted(len(val), 'validation clip')}, on COCO's scale."
        " `caption evaluate RUN --store STORE` scores the run's own search on test clips.",
        _scores(log),
        "## Settings",
        "These differ from the defaults. `run.json` has them all.",
        _settings(run),
        END_MARK,
    ]
    write_file(path, "\n\n".join(sections).encode(errors="backslashreplace") + users_part)
