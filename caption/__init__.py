"""Learn captions from a store of features, write them, and score them.

The names in `__all__` are the public interface. All else may change between releases.
"""

from typing import TYPE_CHECKING

from featurize.lazy import lazy_names

__all__ = [
    "Caption",
    "Comparison",
    "Describer",
    "compare",
    "evaluate",
    "explain",
    "load",
    "run_experiments",
    "to_json",
    "to_subtitles",
    "tokenize",
    "train",
    "write_report",
]

if TYPE_CHECKING:
    from caption.comparison import Comparison, compare
    from caption.decoding import Caption, Describer, load
    from caption.evaluation import evaluate
    from caption.experiment import run_experiments
    from caption.explanation import explain
    from caption.outputs import to_json, to_subtitles
    from caption.report import write_report
    from caption.tokens import tokenize
    from caption.training.train import train
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "comparison": ("Comparison", "compare"),
            "decoding": ("Caption", "Describer", "load"),
            "evaluation": ("evaluate",),
            "experiment": ("run_experiments",),
            "explanation": ("explain",),
            "outputs": ("to_json", "to_subtitles"),
            "report": ("write_report",),
            "tokens": ("tokenize",),
            "training.train": ("train",),
        },
    )
