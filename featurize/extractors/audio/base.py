"""What the encoders of speech share: they give a state every few milliseconds, and a row is the mean of several."""

import math
from abc import abstractmethod
from typing import Literal

import numpy as np

from featurize.engines.interface import Tap
from featurize.errors import InputError
from featurize.extractors.base import Count, NetworkExtractor
from featurize.extractors.layers import last_map, row_type_of, tap_of
from featurize.features import ArrayRow
from featurize.needs import Sound


class SpeechEncoder(NetworkExtractor):
    """A network that gives (batch, states, width). A row is the mean of `pool` states, or with "none" one state.

    A network that pools its output gives one row for the whole window, from its layers too: their tokens may be patches
    of a spectrogram, which are not in the order of time.
    """

    pool: Count | Literal["none"] = 25  # type: ignore[assignment]

    @abstractmethod
    def needs(self) -> Sound:
        """One whole window."""

    def output_shape(self) -> tuple[int, ...]:
        """Of the network's own output, for one whole window."""
        return tuple(self.layer_shapes()["output"])

    def tap(self) -> Tap:
        module = self._tapped_module()
        if module is None:
            return Tap()
        is_averaged = self.pool != "none" and not self._gives_states()
        return tap_of(module, self.layer_shapes()["layers"][module], pooled=is_averaged)

    def _tapped_module(self) -> str | None:
        if self.layer is None and self.pool == "none" and not self._gives_states():
            return last_map(self.layer_shapes()["layers"], self.label())
        return self.chosen_layer()

    def _gives_states(self) -> bool:
        """Whether what is taken from the network is a sequence of states in time."""
        if len(self.output_shape()) != 2:
            return False
        module = self.chosen_layer()
        if module is None:
            return True
        facts = self.layer_shapes()["layers"][module]
        return facts["groups"] == 1 and len(facts["shape"]) == 2

    def _states_shape(self) -> tuple[int, ...]:
        """(states, width), in whichever order the layer has them."""
        tap = self.tap()
        if tap.module is None:
            return self.output_shape()
        return tap.row_shape[::-1] if _has_states_last(tap) else tap.row_shape

    def row_type(self) -> ArrayRow:
        if self._gives_states():
            return ArrayRow(self._states_shape()[1:])
        tap = self.tap()
        return row_type_of(tap) if tap.module else ArrayRow(self.output_shape())

    def rows_per_input(self) -> int:
        if not self._gives_states():
            return 1
        # Convolutions without padding give a state or two fewer than the window has room for.
        samples = self.needs().window
        samples_per_state = max(1, round(samples / self._states_shape()[0]))
        states = math.ceil(samples / samples_per_state)
        if states % self._states_per_row():
            raise InputError(f"`pool` must divide {states}, the number of states that {self.label()} gives at once.")
        return states // self._states_per_row()

    def _states_per_row(self) -> int:
        return 1 if self.pool == "none" else self.pool

    def check(self) -> None:
        self.rows_per_input()

    def row_maker(self) -> "_StatePooling | None":
        if not self._gives_states():
            return None
        return _StatePooling(self._states_per_row(), self.rows_per_input(), _has_states_last(self.tap()))


def _has_states_last(tap: Tap) -> bool:
    return len(tap.row_shape) == 2 and tap.channel_axis == 0


class _StatePooling:
    """From (batch, states, width) to (batch, rows, width). Where the states end early, the last row is repeated."""

    def __init__(self, states_per_row: int, rows: int, states_last: bool) -> None:
        self.states_per_row = states_per_row
        self.rows = rows
        self.states_last = states_last

    def __call__(self, states: np.ndarray) -> np.ndarray:
        if self.states_last:
            states = states.swapaxes(1, 2)
        starts = np.arange(0, states.shape[1], self.states_per_row)
        counts = np.diff(starts, append=states.shape[1]).astype(np.float32)
        means = np.add.reduceat(states, starts, axis=1) / counts[:, None]
        return means[:, np.minimum(np.arange(self.rows), len(starts) - 1)]
