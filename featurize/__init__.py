"""Turn videos into features, in a Zarr store.

The names in `__all__` are the public interface. All else may change between releases.
"""

from typing import TYPE_CHECKING

from featurize.lazy import lazy_names

__all__ = [
    "Clip",
    "ClipError",
    "DamagedError",
    "Error",
    "Extractor",
    "Features",
    "Featurizer",
    "Frames",
    "InputError",
    "Recipe",
    "Runtime",
    "Sound",
    "StorageError",
    "Store",
    "Summary",
    "View",
    "doctor",
    "export",
    "extract",
    "fetch",
    "find_clips",
    "import_features",
    "inspect",
    "load_pipeline",
    "open_store",
    "pack",
    "read_manifest",
    "read_references",
    "verify",
    "write_manifest",
    "write_report",
]

if TYPE_CHECKING:
    from featurize.clip import Clip
    from featurize.diagnostics.checks import doctor
    from featurize.diagnostics.store_page import write_report
    from featurize.engines.runtime import Runtime
    from featurize.errors import ClipError, DamagedError, Error, InputError, StorageError
    from featurize.exchange.exporting import export
    from featurize.exchange.importing import import_features
    from featurize.extraction.extract import extract
    from featurize.extraction.featurizer import Featurizer
    from featurize.extraction.summary import Summary
    from featurize.extractors.base import Extractor
    from featurize.features import Features
    from featurize.inputs.collect import find_clips
    from featurize.inputs.manifest import read_manifest, write_manifest
    from featurize.inputs.references import read_references
    from featurize.needs import Frames, Sound, View
    from featurize.pipeline import fetch, load_pipeline
    from featurize.recipe import Recipe
    from featurize.store.store import Store, open_store
    from featurize.store.upkeep import inspect, pack, verify
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "diagnostics.checks": ("doctor",),
            "clip": ("Clip",),
            "engines.runtime": ("Runtime",),
            "errors": ("ClipError", "DamagedError", "Error", "InputError", "StorageError"),
            "exchange.exporting": ("export",),
            "exchange.importing": ("import_features",),
            "extractors.base": ("Extractor",),
            "features": ("Features",),
            "inputs.collect": ("find_clips",),
            "inputs.references": ("read_references",),
            "inputs.manifest": ("read_manifest", "write_manifest"),
            "needs": ("Frames", "Sound", "View"),
            "pipeline": ("fetch", "load_pipeline"),
            "recipe": ("Recipe",),
            "diagnostics.store_page": ("write_report",),
            "extraction.featurizer": ("Featurizer",),
            "extraction.extract": ("extract",),
            "extraction.summary": ("Summary",),
            "store.store": ("Store", "open_store"),
            "store.upkeep": ("inspect", "pack", "verify"),
        },
    )
