"""The samplers, on pictures and samples that are only numbers."""

import numpy as np
import pytest

from featurize import Frames, InputError, Sound, View
from featurize.media.frame_samplers import CountSampler, EveryFrameSampler, RateSampler
from featurize.media.sound_samplers import SoundSampler
from test_featurize.media.reference import written_out

VIEW = View((1, 1))


def numbered_picture(number):
    pixels = np.array([number])
    return lambda needs: pixels


def sample(sampler, starts, end):
    """The numbers of the pictures in each item, and the items' times, for pictures that appear at these seconds."""
    found = []
    for number, until in enumerate([*starts[1:], end]):
        picture = numbered_picture(number)
        found += sampler.push(picture, until)
    found += sampler.finish(picture, end)
    data, times = written_out(found)
    return data.reshape(len(data), -1).tolist(), times


@pytest.mark.parametrize("seed", range(100))
def test_tick_k_shows_the_frame_on_screen_at_k_over_fps(seed):
    random = np.random.default_rng(seed)
    durations = random.exponential(random.choice([0.01, 0.05, 1]), random.integers(1, 60))
    *starts, end = np.cumsum([0, *durations])
    fps = random.choice([0.5, 7, 24, 29.97])
    window = random.choice([1, 3, 16])
    hop = random.choice([None, 1, 2, 5, 20])

    windows, times = sample(RateSampler(Frames(VIEW, fps, window=window, hop=hop)), starts, end)

    hop = hop or window
    moments = np.array([k / fps for k in range(int(end * fps) + 1) if k == 0 or k / fps + 1e-3 < end])
    on_screen = (np.searchsorted(starts, moments + 1e-3, "right") - 1).tolist()
    padded = on_screen + on_screen[-1:] * window
    # A window is there if the one before it ended before the clip did.
    firsts = [first for first in range(0, len(moments), hop) if first == 0 or first - hop + window < len(moments)]
    assert windows == [padded[first : first + window] for first in firsts]
    np.testing.assert_allclose(times[:, 0], moments[firsts])
    np.testing.assert_allclose(times[:, 1], np.minimum(times[:, 0] + window / fps, end))


def test_no_picture_between_windows_is_rendered():
    rendered = []
    sampler = RateSampler(Frames(VIEW, 1, window=2, hop=5))
    for second in range(12):
        list(sampler.push(lambda needs, second=second: rendered.append(second) or np.zeros(1), second + 1))
    assert rendered == [0, 1, 5, 6, 10, 11]


def test_spread_frames_and_windows():
    starts = np.arange(100) / 10
    assert sample(CountSampler(Frames(VIEW, count=4), 10), starts, 10)[0] == [[12], [37], [62], [87]]
    assert sample(CountSampler(Frames(VIEW, count=1, window=2), 10), starts, 10)[0] == [[25, 75]]
    windows, times = sample(CountSampler(Frames(VIEW, fps=10, count=2, window=4), 10), starts, 10)
    assert windows == [[23, 24, 25, 26], [73, 74, 75, 76]]
    np.testing.assert_allclose(times, [[2.3, 2.7], [7.3, 7.7]])
    assert sample(CountSampler(Frames(VIEW, count=3), 0.1), [0], 0.1)[0] == [[0]] * 3


def sound_windows(needs, sound, rate, cuts):
    """The windows and their times, for a sound that is pushed in blocks cut at these samples."""
    sampler = SoundSampler(needs, 0, np.inf)
    found = []
    for position, block in zip([0, *cuts], np.split(sound, cuts)):
        found += sampler.push(block, rate, position / rate)
    found += sampler.finish()
    return written_out(found)


@pytest.mark.parametrize("seed", range(5))
def test_windows_do_not_depend_on_the_blocks(seed):
    random = np.random.default_rng(seed)
    sound = random.uniform(-1, 1, 70_000).astype("f4")
    cuts = sorted(random.choice(69_000, 30, replace=False) + 1)
    needs = Sound(16_000, 8400, 8000)
    in_blocks, _ = sound_windows(needs, sound, 44_100, cuts)
    at_once, _ = sound_windows(needs, sound, 44_100, [])
    np.testing.assert_array_equal(in_blocks, at_once)


@pytest.mark.parametrize(
    ("samples", "starts"), [(1000, [0, 300, 600, 900]), (850, [0, 300, 600]), (920, [0, 300, 600, 900])]
)
def test_a_hop_longer_than_the_window(samples, starts):
    sound = np.arange(samples, dtype="f4") / 1024
    windows, times = sound_windows(Sound(8000, 100, 300), sound, 8000, list(range(64, samples, 64)))
    assert times[:, 0].tolist() == [start / 8000 for start in starts]
    padded = np.pad(sound, (0, 100))
    np.testing.assert_array_equal(windows, [padded[start : start + 100] for start in starts])


def test_needs_that_no_sampler_could_meet():
    for wrong in (lambda: Frames(VIEW), lambda: Frames(VIEW, -1), lambda: Sound(8000, 100, 0)):
        with pytest.raises(InputError):
            wrong()


@pytest.mark.parametrize(
    ("window", "starts", "pictures", "times"),
    [
        (None, [-1, 0, 0.1, 0.5], [[1], [2], [3]], [[0, 0.1], [0.1, 0.5], [0.5, 1]]),
        (2, [-1, 0, 0.1, 0.5], [[1, 2], [2, 3]], [[0, 0.1], [0.1, 0.5]]),
        (2, [0], [[0, 0]], [[0, 1]]),
    ],
)
def test_every_frame_alone_or_with_the_next(window, starts, pictures, times):
    found, found_times = sample(EveryFrameSampler(Frames(VIEW, window=window, every_frame=True)), starts, end=1)
    assert found == pictures
    np.testing.assert_allclose(found_times, times)


def test_frames_of_each_span_come_in_the_order_of_the_spans():
    """The spans overlap, leave a gap, last no time, and pass the clip's end."""
    spans = ((0, 8), (1, 2), (3, 3), (9, 13))
    windows, times = sample(CountSampler(Frames(VIEW, count=1, window=2, spans=spans)), np.arange(100) / 10, 10)
    assert windows == [[20, 60], [12, 17], [30, 30], [99, 99]]
    np.testing.assert_allclose(times, spans)


def test_a_window_that_is_longer_than_its_shot_has_no_frame_of_the_next():
    needs = Frames(VIEW, fps=10, count=1, window=4, spans=((0, 0.2), (0.2, 1)))
    windows, times = sample(CountSampler(needs), np.arange(10) / 10, 1)
    assert windows == [[0, 1, 1, 1], [4, 5, 6, 7]]
    np.testing.assert_allclose(times, [[0, 0.2], [0.4, 0.8]])


@pytest.mark.parametrize(("pictures", "windows"), [(2, [[0, 1, 1]]), (6, [[0, 1, 2], [3, 4, 5]]), (5, [[0, 1, 2]])])
def test_a_last_short_window_is_dropped_unless_it_is_the_only_one(pictures, windows):
    needs = Frames(VIEW, fps=1, window=3, last_window="drop")
    assert sample(RateSampler(needs), range(pictures), pictures)[0] == windows
    sound = np.ones(100 * pictures, "f4")
    assert len(sound_windows(Sound(8000, 300, 300, last_window="drop"), sound, 8000, [50])[0]) == len(windows)


def test_sound_of_each_span_comes_in_the_order_of_the_spans():
    sound = np.arange(1000, dtype="f4") / 1024
    spans = ((0.1, 0.35), (0.15, 0.2), (0.5, 0.5), (0.95, 1.2), (2, 3))
    windows, times = sound_windows(Sound(1000, 100, 100, spans=spans), sound, 1000, list(range(64, 1000, 64)))
    parts = [(100, 200), (200, 300), (300, 350), (150, 200), (500, 500), (950, 1000), (2000, 2001)]
    np.testing.assert_allclose(times * 1000, parts)
    for window, (first, stop) in zip(windows, parts):
        np.testing.assert_array_equal(window, np.r_[sound[first:stop], np.zeros(100)][:100])
