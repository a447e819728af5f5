"""`caption.load`: a run, an ensemble of runs, or a pretrained model, ready to write captions."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from caption.inference.cues import flattened
from caption.inference.pretrained import PretrainedDescriber, make_captioner
from caption.inference.sources import PretrainedSource, locate, run_folders
from featurize.files.documents import PathLike

if TYPE_CHECKING:
    from caption.inference.describer import Describer


def load(
    *runs: PathLike | Iterable[PathLike],
    device: str = "auto",
    weights: Mapping[str, PathLike] | None = None,
    **search: Any,
) -> "Describer | PretrainedDescriber":
    """Return a Describer for a run, or for several as an ensemble. Return a PretrainedDescriber for a pretrained model.

    Each is named by its folder, or as "OWNER/NAME" on the Hugging Face Hub. With no name, this loads the model of
    `caption describe`. No code that comes with a run or a model is executed.

    For runs, keywords such as `beam` override the first run's search settings. `weights` says by feature where a
    network's weights are, if they have moved since extraction. For a pretrained model the keywords are `prompt`,
    `frames`, `size`, `max_tokens`, `transcript` and `precision`, as in `describe`.

    Raises InputError for a name that is no trained run or model, a wrong setting, or runs that do not fit together,
    and DamagedError for weights that fail their checksum or are not finite.
    """
    if not runs:
        return _load_pretrained(PretrainedSource(), device, weights, search)
    sources = [locate(name) for name in flattened(runs)]
    if len(sources) == 1 and isinstance(sources[0], PretrainedSource):
        return _load_pretrained(sources[0], device, weights, search)
    from caption.inference import describer  # a command that only starts workers needs no PyTorch

    return describer.load(run_folders(sources), device=device, weights=weights, **search)


def _load_pretrained(
    source: PretrainedSource, device: str, weights: Mapping[str, PathLike] | None, settings: dict[str, Any]
) -> PretrainedDescriber:
    precision = settings.pop("precision", "exact")
    return PretrainedDescriber(make_captioner(source, weights, settings), device, precision)
