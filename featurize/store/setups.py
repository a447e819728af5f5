"""The setups that have computed a feature's rows: the device, engine, precision and library versions of each.

A feature's recipe is written once, and later runs may differ in all of these. So each worker leaves its setup in a
file that is named by its content, and the recipe's notes are put together from these files when it is read.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from featurize.recipe import Recipe
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE

FOLDER = f"{PRIVATE}/setups"
SUMMED_UP = ("device", "engine", "precision")
FILE_NAME = re.compile(r"[0-9a-f]{16}\.json")
Setup = dict[str, Any]


def folder_of(feature: str) -> str:
    return f"{FOLDER}/{feature}"


def _name_of(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]}.json"


def add(backend: Backend, feature: str, recipe: Recipe, setup: Setup) -> None:
    data = json.dumps({"recipe": recipe.id, "setup": setup}, sort_keys=True).encode()
    backend.put(f"{folder_of(feature)}/{_name_of(data)}", data)


def read(backend: Backend, feature: str, recipe: Recipe) -> list[Setup]:
    setups = []
    if "versions" in recipe.notes:  # format 1 noted the first run's setup in the recipe itself
        setups.append({key: recipe.notes.get(key) for key in (*SUMMED_UP, "dtype", "versions")})
    for name in filter(FILE_NAME.fullmatch, backend.list(folder_of(feature))):
        data = backend.get(f"{folder_of(feature)}/{name}") or b""
        if name != _name_of(data):
            continue
        entry = json.loads(data)
        if entry["recipe"] == recipe.id and entry["setup"] not in setups:
            setups.append(entry["setup"])
    return setups


def damaged(backend: Backend, feature: str) -> list[str]:
    """The keys of the files that do not match their digest, which `read` passes over."""
    keys = []
    for name in filter(FILE_NAME.fullmatch, backend.list(folder_of(feature))):
        key = f"{folder_of(feature)}/{name}"
        data = backend.get(key)
        if data is not None and name != _name_of(data):
            keys.append(key)
    return keys


def noted_in(recipe: Recipe, setups: list[Setup]) -> Recipe:
    """The recipe with notes that hold for all of these setups. Where they differ, a note lists each value."""
    if not setups:
        return recipe
    notes = dict(recipe.notes, setups=setups)
    for key in SUMMED_UP:
        notes[key] = _listed(setup.get(key) for setup in setups)
    libraries = sorted(set().union(*(setup["versions"] for setup in setups)))
    notes["versions"] = {name: _listed(setup["versions"].get(name) for setup in setups) for name in libraries}
    return dataclasses.replace(recipe, notes=notes)


def _listed(values: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, values))))
