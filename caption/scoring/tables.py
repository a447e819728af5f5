"""The result of a comparison, and its tables."""

import re
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from tabulate import tabulate

from featurize.errors import counted, unknown
from featurize.files import spreadsheet

TABULATE_STYLES = {"terminal": "simple", "markdown": "github", "latex": "latex_booktabs"}
FORMATS = (*TABULATE_STYLES, "csv")
GAINS_HEADER = "Relative gain (P) / gap to human closed (R) / p-value"


class Cell(TypedDict):
    """One metric of one system. P and R are Hori et al.'s, and are None where they have no meaning."""

    score: float
    interval: list[float]  # 95%
    runs: int
    std: NotRequired[float]  # over single references
    # Of each system but the baseline:
    gain_interval: NotRequired[list[float]]
    P: NotRequired[float | None]  # (score - baseline) / baseline
    R: NotRequired[float | None]  # (score - baseline) / (human - baseline)
    p: NotRequired[float]  # of a two-sided paired permutation test


@dataclass(frozen=True)
class Comparison:
    """Scores of several systems on the same `clips`, made by `compare`.

    `systems[name][metric]` has "score" and "interval". Each system but `baseline` also has the relative gain "P", the
    share "R" of the gap to the `human` scores that it closes, and the p-value "p".
    """

    clips: int
    baseline: str
    systems: dict[str, dict[str, Cell]]
    human: dict[str, float] | None

    def table(self, format: str = "terminal") -> str:
        """Return the scores as "terminal", "markdown", "latex" or "csv" text. Raises InputError for another format."""
        if format not in FORMATS:
            raise unknown("table format", format, FORMATS)
        if format == "csv":
            return _csv(self)
        tables = [_scores_table(self, format)]
        if len(self.systems) > 1:
            tables.append(_gains_table(self, format))
        return "\n\n".join(tables)


def _label(name: str, format: str) -> str:
    """A system's name, which must stay text."""
    name = " ".join(name.split())
    if format == "markdown":
        return re.sub(r"([\\|<>&*_`\[\]])", r"\\\1", name)
    if format == "latex" and name.startswith(("[", "*")):  # either would join the \\ that ends the line above
        return {"[": "(", "*": "+"}[name[0]] + name[1:]
    return name


def _score_text(cell: Cell) -> str:
    if "std" in cell:
        return f"{cell['score']:.3f} +/- {cell['std']:.3f}"
    low, high = cell["interval"]
    return f"{cell['score']:.3f} ({low:.3f}, {high:.3f})"


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:+.1%}"


def _gain_text(cell: Cell) -> str:
    p_value = "<0.001" if cell["p"] < 0.001 else f"{cell['p']:.3f}"
    return f"{_percent(cell['P'])} / {_percent(cell['R'])} / {p_value}"


def _scores_table(comparison: Comparison, format: str) -> str:
    metrics = list(comparison.systems[comparison.baseline])
    rows = [[_label(name, format), *map(_score_text, cells.values())] for name, cells in comparison.systems.items()]
    if comparison.human:
        rows.append(["Human (leave one out)", *(f"{comparison.human[metric]:.3f}" for metric in metrics)])
    header = [counted(comparison.clips, "clip"), *metrics]
    return tabulate(rows, header, TABULATE_STYLES[format], disable_numparse=True)


def _gains_table(comparison: Comparison, format: str) -> str:
    rows = []
    for name, cells in comparison.systems.items():
        if name != comparison.baseline:
            rows.append([_label(name, format), *map(_gain_text, cells.values())])
    header = [f"Against {_label(comparison.baseline, format)}", *comparison.systems[comparison.baseline]]
    table = tabulate(rows, header, TABULATE_STYLES[format], disable_numparse=True)
    return f"{GAINS_HEADER}:\n\n{table}"


def _csv(comparison: Comparison) -> str:
    rows: list[list[object]] = [
        ["system", "metric", "clips", "runs", "score", "low", "high", "std", "P", "R", "p", "human"]
    ]
    human = comparison.human or {}
    for name, cells in comparison.systems.items():
        for metric, cell in cells.items():
            always = [name, metric, comparison.clips, cell["runs"], cell["score"], *cell["interval"]]
            optional = [cell.get("std"), cell.get("P"), cell.get("R"), cell.get("p"), human.get(metric)]
            rows.append([*always, *optional])
    return spreadsheet.to_csv(rows).rstrip("\n")
