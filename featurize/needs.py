"""What one input of an extractor is: frames or sound from the decoder, or the rows of other features."""

from dataclasses import dataclass, field
from typing import Literal

from featurize.errors import InputError

LastWindow = Literal["pad", "drop"]


@dataclass(frozen=True)
class View:
    """An upright RGB picture of `size` (height, width), cut from the centre of the scaled frame.

    `scale` is the frame's (height, width) before the cut, or the length of its shorter side. Without it the
    whole frame is squashed to `size`. `interpolation` is "bilinear", "bicubic" or "area", and is antialiased.
    "area" is for thumbnails: it is the cheapest, and its colours are less precise.
    """

    size: tuple[int, int]
    scale: tuple[int, int] | int | None = None
    interpolation: str = "bilinear"


@dataclass(frozen=True)
class Frames:
    """Pictures as uint8: (height, width, 3) each, or (window, height, width, 3) where there is a window.

    With `fps` alone, consecutive frames at that rate. With `count`, one frame or window at the centre of each
    of that many equal parts of the clip; a window then runs at `fps`, or without it spreads over its part.

    `hop` is the number of frames, at `fps`, from one window's start to the next. By default windows lie end to
    end. A smaller hop makes them overlap, and a larger one leaves gaps.

    A last short window repeats its last frame. With `last_window="drop"` it is left out, unless it is the only one.

    `every_frame` takes each picture of the video once, with its own start and end, in place of all those. With a
    `window` of 2, it takes each picture with the next one, from the start of one to the start of the other.

    `per` names another feature, such as "shots". The `count` frames or windows are then taken from each of its rows,
    in place of the whole clip. The decoder is given those rows' times as `spans`, which an extractor leaves alone.

    `tone_map` and `deinterlace` apply only to a stream that says it is HDR, or interlaced.

    Raises InputError without an `fps`, a `count` or `every_frame`, for a negative number, and for settings that
    exclude each other.
    """

    view: View
    fps: float | None = None
    count: int | None = None
    window: int | None = None
    hop: int | None = None
    tone_map: bool = True
    deinterlace: bool = True
    every_frame: bool = False
    per: str | None = None
    spans: tuple[tuple[float, float], ...] | None = field(default=None, compare=False, repr=False)
    last_window: LastWindow = "pad"

    def __post_init__(self) -> None:
        if self.per and not self.count:
            raise InputError(f"`per` needs a `count`: how many frames or windows to take from each row of {self.per}.")
        if self.every_frame:
            if self.fps or self.count or self.hop or self.window not in (None, 2):
                raise InputError("`every_frame` takes no `fps`, `count` or `hop`, and no `window` but 2.")
            return
        numbers = (self.fps or 0, self.count or 0, self.window or 0)
        if not (self.fps or self.count) or min(numbers) < 0:
            raise InputError(f"{self} needs an fps or a count, and no negative number.")
        if self.hop is not None and self.hop < 1:
            raise InputError(f"{self} needs a hop of at least 1.")
        if self.hop is not None and self.count:
            raise InputError("`count` places the windows by itself, so it takes no `hop`.")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        picture = (*self.view.size, 3)
        return (self.window, *picture) if self.window else picture


@dataclass(frozen=True)
class Sound:
    """Windows of `window` mono float32 samples at `rate`, one every `hop`. The last is padded with zeros.

    With `last_window="drop"` a last short window is left out, unless it is the only one.

    `per` names another feature, such as "shots". Each of its rows is then cut into windows as a clip is, and gives at
    least one. The decoder is given those rows' times as `spans`, which an extractor leaves alone.

    Raises InputError for a number below 1.
    """

    rate: int
    window: int
    hop: int
    per: str | None = None
    spans: tuple[tuple[float, float], ...] | None = field(default=None, compare=False, repr=False)
    last_window: LastWindow = "pad"

    def __post_init__(self) -> None:
        if min(self.rate, self.window, self.hop) < 1:
            raise InputError(f"{self} needs a rate, a window and a hop of at least 1.")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        return (self.window,)


@dataclass(frozen=True)
class EachRow:
    """Each row of another feature is one input, and gives its times to the result. No video is read.

    A batch is (batch,) strings for a text feature, and otherwise (batch, *shape).
    """

    feature: str


@dataclass(frozen=True)
class AllRows:
    """One input holds a clip's rows of these features, as a dict of `Features` by name. No video is read.

    `per` names another feature, such as "shots". There is then an input for each of its rows, with the rows that were
    seen or heard in it, which may be none. Their times count from its start.

    Raises InputError without a feature.
    """

    features: tuple[str, ...]
    per: str | None = None

    def __post_init__(self) -> None:
        features = (self.features,) if isinstance(self.features, str) else tuple(self.features)
        if not features:
            raise InputError("AllRows needs the name of at least one feature.")
        object.__setattr__(self, "features", features)


Need = Frames | Sound | EachRow | AllRows
InputKind = Literal["frames", "sound", "features"]


def input_kind(need: Need) -> InputKind:
    if isinstance(need, Frames):
        return "frames"
    return "sound" if isinstance(need, Sound) else "features"


def row_giver(need: Need) -> str | None:
    """The feature from each of whose rows the inputs are taken, if there is one."""
    if isinstance(need, EachRow):
        return need.feature
    return need.per


def is_whole_clip(need: Need) -> bool:
    """Whether a clip is one input, which stands for all of its time."""
    if isinstance(need, Frames):
        return need.count == 1 and not need.per and not (need.fps and need.window)
    return isinstance(need, AllRows) and not need.per
