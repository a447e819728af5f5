"""What the files of sentence-transformers say about the steps after a model's Transformer."""

from featurize.errors import InputError
from featurize.extractors.hub import read_config
from featurize.files.documents import read_json
from featurize.files.downloads import Weights

MODULES = "modules.json"
POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def pooling_of(weights: Weights) -> str:
    """How the model makes one vector of its tokens: "mean" or "cls". Raises InputError for any other model."""
    if not (weights.path / MODULES).is_file():
        raise InputError(f"{weights.origin} is no model of sentence-transformers: it has no {MODULES}.")
    try:
        steps = {module["type"].rpartition(".")[2]: module["path"] for module in read_json(weights.path / MODULES)}
        settings = read_config(weights, f"{steps['Pooling']}/config.json")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{weights.path / MODULES} names no pooling.") from error
    if others := sorted(steps.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise InputError(f"{weights.origin} has a module that cannot be run here ({others[0]}). Name another `model`.")
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    pooling = settings.get("pooling_mode") or "+".join(POOLINGS.get(flag, flag) for flag in flags)
    if pooling not in POOLINGS.values():
        raise InputError(f"{weights.origin} pools by {pooling}, and only mean and cls are run. Name another `model`.")
    return str(pooling)
