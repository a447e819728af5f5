"""How far the rows of `exact` and `fast` lie from plain PyTorch's, on frames of real videos."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
from measure import machine

import featurize
from featurize.media.decode import decode_items


def spread_inputs(extractor: featurize.Extractor, videos: list[Path], count: int) -> np.ndarray:
    needs = dataclasses.replace(extractor.needs(), count=count)
    inputs = []
    for video in videos:
        items = decode_items(featurize.Clip(video.stem, str(video)), {"inputs": needs})
        inputs += [item.data for _, item in items if item.data is not None]
    return np.stack(inputs)


def describe_errors(rows: np.ndarray, expected: np.ndarray) -> str:
    rows = rows.astype(np.float64)
    expected = expected.astype(np.float64)
    lengths = np.linalg.norm(expected, axis=1)
    relative_errors = np.linalg.norm(rows - expected, axis=1) / lengths
    cosines = (rows * expected).sum(axis=1) / np.linalg.norm(rows, axis=1) / lengths
    return (
        f"largest relative error of a row {relative_errors.max():.1e}, least cosine {cosines.min():.7f},"
        f" largest error of a value {np.abs(rows - expected).max():.1e} (values reach {expected.max():.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--pipeline", default="hori2017")
    parser.add_argument("--feature", default="vgg16", help="one that gives a vector for each picture or window")
    parser.add_argument("--count", type=int, default=4, help="inputs from each video")
    arguments = parser.parse_args()

    extractor = featurize.load_pipeline(arguments.pipeline, features=arguments.feature)[arguments.feature]
    inputs = spread_inputs(extractor, arguments.videos, arguments.count)
    expected = extractor.load(featurize.Runtime(engine="torch"))(inputs)
    print(f"{machine()}; {len(inputs)} inputs")
    for precision in ("exact", "fast"):
        runtime = featurize.Runtime(precision=precision)
        rows = extractor.load(runtime)(inputs)
        print(f"{precision}: {describe_errors(rows, expected)}; {runtime.used}")


if __name__ == "__main__":
    main()
