"""The test suite's cheap extractors and tiny videos, for benchmarks of everything but the networks."""

import os
import sys
from pathlib import Path

TESTS = Path(__file__).absolute().parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "plugin")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS / "plugin"), os.environ.get("PYTHONPATH")]))

from making import contents, write_video, write_videos  # noqa: E402

__all__ = ["TESTS", "contents", "pipeline", "write_video", "write_videos"]


def pipeline(folder: Path, cells: str = "", sound: bool = True) -> Path:
    path = folder / "pipeline.yaml"
    path.write_text(
        f"features:\n  cells: {{extractor: cells, {cells}}}\n" + "  loudness: {extractor: loudness}\n" * sound
    )
    return path
