"""Keep OpenCV within a worker's share of the cores."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def opencv_threads(count: int) -> Iterator[None]:
    """Give OpenCV this many threads for a while. By itself it starts one for each core, in every worker."""
    import cv2

    before = cv2.getNumThreads()
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
