"""The record that each extraction leaves in the store: its options, its counts, and every failure."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from featurize.redaction import hide_secrets
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE

FOLDER = f"{PRIVATE}/runs"


def add(backend: Backend, run_id: str, began: datetime, record: dict[str, Any]) -> None:
    document = redacted({"format": 1, "began": began.isoformat(), **record}, {})
    backend.put(f"{FOLDER}/{began:%Y%m%dT%H%M%S.%f}Z-{run_id[:8]}.json", json.dumps(document, indent=1).encode())


def redacted(value: Any, public_ids: Mapping[str, str]) -> Any:
    """A JSON value without secrets: neither those in URLs, nor the ids that are the keys of `public_ids`."""
    if isinstance(value, str):
        return public_ids.get(value) or hide_secrets(value)
    if isinstance(value, dict):
        return {redacted(key, public_ids): redacted(item, public_ids) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, public_ids) for item in value]
    return value


def failures(backend: Backend, public_ids: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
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
    return redacted(causes, public_ids), damaged
