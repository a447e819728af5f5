"""Write a store's features as `.npy` or HDF5."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featurize.errors import InputError, import_extra
from featurize.exchange.arrays import times_beside
from featurize.files.documents import PathLike, read_text, write_file
from featurize.inputs.manifest import dump_manifest
from featurize.store.names import escape
from featurize.store.store import open_store


def export(store: PathLike, out: PathLike, *, features: Sequence[str] = (), format: str = "npy") -> dict[str, int]:
    """Write `out/FEATURE/ID.npy` or `out/FEATURE.h5`, the times beside them, and `out/manifest.jsonl`.

    Ids are escaped as in the store. Gives the number of clips for each feature.
    """
    if format not in ("npy", "hdf5"):
        raise InputError(f"Unknown format {format!r}. Choose npy or hdf5.")
    opened, out = open_store(store), Path(out)
    ids = {feature: opened.ids(feature) for feature in features or opened.features}
    h5py = import_extra("h5py", "hdf5") if format == "hdf5" else None
    targets = {feature: out / (f"{feature}.h5" if h5py else feature) for feature in ids}
    if taken := [path for path in targets.values() if path.exists()]:
        raise InputError(f"{taken[0]} exists. Export into another folder, or delete it first.")
    manifest, text = out / "manifest.jsonl", dump_manifest(opened.clips())
    if manifest.exists() and read_text(manifest) != text:
        raise InputError(f"{manifest} exists and lists other clips. Export into another folder.")
    write_file(manifest, text)
    for feature, target in targets.items():
        with contextlib.ExitStack() as stack:
            if h5py:
                files = [stack.enter_context(h5py.File(path, "w")) for path in (target, times_beside(target))]
            else:
                target.mkdir()
                times_beside(target).mkdir(exist_ok=True)
            for clip_id in ids[feature]:
                found = opened.read(feature, clip_id)
                for index, array in enumerate((found.values, found.times)):
                    if h5py:
                        files[index][escape(clip_id)] = array
                    else:
                        np.save((target, times_beside(target))[index] / f"{escape(clip_id)}.npy", array)
    return {feature: len(clips) for feature, clips in ids.items()}
