"""The record that each extraction leaves in the store: its options, its counts, and every failure."""

import json
from datetime import datetime
from typing import Any

from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE

FOLDER = f"{PRIVATE}/runs"


def add(backend: Backend, run_id: str, began: datetime, record: dict[str, Any]) -> None:
    document = {"format": 1, "began": began.isoformat(), **record}
    backend.put(f"{FOLDER}/{began:%Y%m%dT%H%M%S.%f}Z-{run_id[:8]}.json", json.dumps(document, indent=1).encode())


def failures(backend: Backend) -> tuple[dict[str, str], list[str]]:
    """The latest cause for each clip that has ever failed, and the keys of the records that cannot be read."""
    causes: dict[str, str] = {}
    damaged = []
    for name in backend.list(FOLDER):
        if not (name.endswith(".json") and name[0].isdigit()):
            continue
        try:
            causes |= json.loads(backend.get(f"{FOLDER}/{name}") or b"")["failures"]
        except (ValueError, KeyError, TypeError):
            damaged.append(f"{FOLDER}/{name}")
    return causes, damaged
