"""Learn captions from a store of features, write them, and score them.

The names in `__all__` are the public interface. All else may change between releases.
"""

from typing import TYPE_CHECKING

from featurize.lazy import lazy_names

__all__ = [
    "Run",
    "SearchSettings",
    "TrainSettings",
    "compare",
    "evaluate",
    "explain",
    "load",
    "run_experiments",
    "train",
    "write_report",
]

if TYPE_CHECKING:
    from caption.comparison import compare
    from caption.evaluation import evaluate
    from caption.experiment import run_experiments
    from caption.explanation import explain
    from caption.report import write_report
    from caption.run import Run, load
    from caption.settings import SearchSettings, TrainSettings
    from caption.training.train import train
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "comparison": ("compare",),
            "evaluation": ("evaluate",),
            "experiment": ("run_experiments",),
            "explanation": ("explain",),
            "report": ("write_report",),
            "run": ("Run", "load"),
            "settings": ("TrainSettings", "SearchSettings"),
            "training.train": ("train",),
        },
    )
