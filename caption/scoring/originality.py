"""Whether a system writes its own sentences, which the usual metrics do not show."""

from collections.abc import Iterable
from pathlib import Path

import featurize
from caption.runs.clips import clips_of_split
from caption.scoring.predictions import Predictions, is_run, name_of
from caption.text.metrics.statistics import Candidates
from featurize.files.documents import PathLike


def training_captions(predictions: Predictions, store: PathLike | None) -> list[str]:
    """Those of the run that made the predictions, or else of the store's training split. None are known otherwise."""
    if is_run(predictions):
        from caption.runs.run import read_run  # only a run needs PyTorch

        groups: Iterable[Iterable[str]] = read_run(Path(name_of(predictions))).training_captions.values()
    elif store is not None:
        groups = (clip.captions for clip in clips_of_split(featurize.open_store(store), "train"))
    else:
        return []
    return [text for group in groups for text in group]


def count_distinct(candidates: Candidates) -> int:
    """The number of different sentences."""
    return len(set(map(tuple, candidates)))


def count_copies(candidates: Candidates, training: Candidates) -> int:
    """The number of candidates that are a training caption, word for word."""
    known = set(map(tuple, training))
    return sum(tuple(candidate) in known for candidate in candidates)
