"""How a feature was made."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

IMPORTED = "imported"


def _plain_number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


@dataclass(frozen=True)
class Recipe:
    """All but `notes` (paths, device, engine, precision, library versions) makes up the identity."""

    extractor: str
    revision: int
    settings: dict[str, Any]
    weights: str | None = None
    notes: dict[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def id(self) -> str:
        # Equal recipes must have equal ids, and 24.0 equals 24.
        settings = json.loads(json.dumps(self.settings), parse_float=_plain_number)
        identity = json.dumps([self.extractor, self.revision, settings, self.weights], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def difference(self, other: "Recipe") -> str:
        """What differs, as `key: ours against theirs`."""
        if self.extractor != other.extractor:
            return f"extractor: {self.extractor} against {other.extractor}"
        ours, theirs = (
            {**recipe.settings, "extractor revision": recipe.revision, "weights": recipe.weights}
            for recipe in (self, other)
        )
        keys = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
        return "; ".join(f"{key}: {ours.get(key)} against {theirs.get(key)}" for key in keys)
