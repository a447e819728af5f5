"""Write a comparison as a table."""

import csv
import io
import re
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from featurize.errors import unknown

if TYPE_CHECKING:
    from caption.scoring.comparison import Comparison

FORMATS = {"terminal": "simple", "markdown": "github", "latex": "latex_booktabs", "csv": ""}


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:+.1%}"


def _score(cell: dict[str, Any]) -> str:
    spread = f"+/- {cell['std']:.3f}" if "std" in cell else "({:.3f}, {:.3f})".format(*cell["interval"])
    return f"{cell['score']:.3f} {spread}"


def _csv(comparison: "Comparison") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["system", "metric", "clips", "runs", "score", "low", "high", "std", "P", "R", "p", "human"])
    for name, cells in comparison.systems.items():
        label = "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name  # or a spreadsheet would run it
        for metric, cell in cells.items():
            rest = [*(cell.get(key) for key in ("std", "P", "R", "p")), (comparison.human or {}).get(metric)]
            writer.writerow([label, metric, comparison.clips, cell["runs"], cell["score"], *cell["interval"], *rest])
    return text.getvalue().rstrip("\n")


def render(comparison: "Comparison", form: str) -> str:
    if form not in FORMATS:
        raise unknown("table format", form, FORMATS)
    if form == "csv":
        return _csv(comparison)

    def label(name: str) -> str:
        name = " ".join(name.split())
        if form == "latex":
            return re.sub(
                r"^[\[*]", lambda start: "(" if start[0] == "[" else "+", name
            )  # these would join the \\ above
        return re.sub(r"([\\|<>&*_`\[\]])", r"\\\1", name) if form == "markdown" else name

    metrics = list(comparison.systems[comparison.baseline])
    scores = [[label(name), *(_score(cells[m]) for m in metrics)] for name, cells in comparison.systems.items()]
    if comparison.human:
        scores.append(["Human (leave one out)", *(f"{comparison.human[m]:.3f}" for m in metrics)])
    gains = [
        [
            label(name),
            *(f"{_percent(cells[m]['P'])} / {_percent(cells[m]['R'])} / {cells[m]['p']:.3f}" for m in metrics),
        ]
        for name, cells in comparison.systems.items()
        if name != comparison.baseline
    ]
    tables = [(scores, f"{comparison.clips} clips"), (gains, f"P / R / p against {label(comparison.baseline)}")]
    return "\n\n".join(
        tabulate(rows, [title, *metrics], FORMATS[form], disable_numparse=True) for rows, title in tables if rows
    )
