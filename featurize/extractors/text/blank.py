"""Know a blank picture, about which a vision-language model would make up a scene."""

import numpy as np

CELL_PIXELS = 4  # a side of the squares that are averaged, so that noise cancels and small writing does not
MAX_SPREAD = 10  # of 255 levels, between the lightest and the darkest square of a blank frame
COLOURS = {
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "white": (255, 255, 255),
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
}
MAX_COLOUR_DISTANCE = 64  # in any channel, from the colour whose name is used


def blank_screen(frames: np.ndarray) -> str | None:
    """Such words as "a blank black screen", if each frame is of one colour. `frames` is (frames, height, width, 3)."""
    names = set()
    for frame in frames:
        cells = _cell_colours(frame)
        if np.ptp(cells, axis=0).max() > MAX_SPREAD:
            return None
        names.add(_colour_name(cells.mean(0)))
    name = names.pop() if len(names) == 1 else None
    return f"a blank {name} screen" if name else "a blank screen"


def _cell_colours(frame: np.ndarray) -> np.ndarray:
    """(cells, 3)"""
    rows = frame.shape[0] // CELL_PIXELS
    columns = frame.shape[1] // CELL_PIXELS
    cells = frame[: rows * CELL_PIXELS, : columns * CELL_PIXELS].reshape(rows, CELL_PIXELS, columns, CELL_PIXELS, 3)
    return cells.mean((1, 3)).reshape(-1, 3)


def _colour_name(colour: np.ndarray) -> str | None:
    return next((name for name, named in COLOURS.items() if np.abs(colour - named).max() < MAX_COLOUR_DISTANCE), None)
