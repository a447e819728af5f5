"""The folder for downloaded weights, compiled networks, and small facts that are slow to work out."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

VARIABLE = "FEATURIZE_CACHE"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "featurize"
    return Path(os.environ.get(VARIABLE) or default).expanduser().absolute()


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def remembered(key: list[Any], compute: Callable[[], Any]) -> Any:
    """`compute()` as JSON gives it back. A cache that cannot be written only costs time."""
    from featurize.files.documents import (
        write_file,  # not above: `--help` imports this file, and pydantic is slow to load
    )

    path = cache_folder() / "facts" / f"{key_of(*key)}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(compute())
    with contextlib.suppress(OSError):
        write_file(path, text)
    return json.loads(text)
