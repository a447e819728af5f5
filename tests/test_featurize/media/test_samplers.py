import numpy as np
import pytest

from featurize import Frames, InputError, Sound, View
from featurize.media.frame_samplers import CountSampler, RateSampler
from featurize.media.sound_samplers import SoundSampler

VIEW = View((1, 1))


def shown(clock, starts, end):
    pictures = [lambda view, pixels=pixels: pixels for pixels in np.arange(len(starts))[:, None]]
    found = [item for picture, until in zip(pictures, [*starts[1:], end]) for item in clock.show(picture, until)]
    found += clock.finish(pictures[-1], end)
    frames = []
    for item in found:
        frames.append(frames[-1] if item.data is None else item.data.ravel().tolist())
    return frames, np.array([item.times()[0] for item in found])


@pytest.mark.parametrize("seed", range(60))
def test_row_k_shows_the_frame_on_screen_at_k_over_fps(seed):
    random = np.random.default_rng(seed)
    *starts, end = np.cumsum([0, *random.exponential(random.choice([0.01, 0.05, 1]), random.integers(1, 60))])
    fps, window = random.choice([0.5, 7, 24, 29.97]), random.choice([1, 3, 16])
    frames, times = shown(RateSampler(Frames(VIEW, fps, window=window), fps), starts, end)
    moments = [k / fps for k in range(int(end * fps) + 1) if k == 0 or k / fps + 1e-3 < end]
    expected = [max(i for i, start in enumerate(starts) if start <= moment + 1e-3) for moment in moments]
    assert np.ravel(frames).tolist() == expected + expected[-1:] * (-len(expected) % window)
    np.testing.assert_allclose(times[:, 0], moments[::window])
    np.testing.assert_allclose(times[:, 1], np.minimum(times[:, 0] + window / fps, end))


def test_spread_frames_and_windows():
    starts = np.arange(100) / 10
    assert shown(CountSampler(Frames(VIEW, count=4), 4, 10), starts, 10)[0] == [[12], [37], [62], [87]]
    assert shown(CountSampler(Frames(VIEW, count=1, window=2), 1, 10), starts, 10)[0] == [[25, 75]]
    frames, times = shown(CountSampler(Frames(VIEW, 10, 2, 4), 2, 10), starts, 10)
    assert frames == [[23, 24, 25, 26], [73, 74, 75, 76]]
    np.testing.assert_allclose(times, [[2.3, 2.7], [7.3, 7.7]])
    assert shown(CountSampler(Frames(VIEW, count=3), 3, 0.1), [0], 0.1)[0] == [[0]] * 3


@pytest.mark.parametrize("seed", range(5))
def test_windows_do_not_depend_on_the_blocks(seed):
    random = np.random.default_rng(seed)
    sound = random.uniform(-1, 1, 70_000).astype("f4")

    def windows(cuts):
        clock = SoundSampler(Sound(16_000, 8400, 8000), 0, np.inf)
        found = [
            item
            for at, block in zip([0, *cuts], np.split(sound, cuts))
            for item in clock.hear(block, 44_100, at / 44_100)
        ]
        return np.array([item.data for item in (*found, *clock.finish())])

    np.testing.assert_array_equal(windows(sorted(random.choice(69_000, 30, replace=False) + 1)), windows([]))


@pytest.mark.parametrize(
    ("samples", "starts"), [(1000, [0, 300, 600, 900]), (850, [0, 300, 600]), (920, [0, 300, 600, 900])]
)
def test_a_hop_longer_than_the_window(samples, starts):
    sound, clock = np.arange(samples, dtype="f4") / 1024, SoundSampler(Sound(8000, 100, 300), 0, np.inf)
    found = [item for at in range(0, samples, 64) for item in clock.hear(sound[at : at + 64], 8000, at / 8000)]
    found += clock.finish()
    assert [item.start for item in found] == [at / 8000 for at in starts]
    np.testing.assert_array_equal(
        [item.data for item in found], [np.pad(sound, (0, 100))[at : at + 100] for at in starts]
    )


def test_needs_that_no_clock_could_meet():
    for wrong in (lambda: Frames(VIEW), lambda: Frames(VIEW, -1), lambda: Sound(8000, 100, 0)):
        with pytest.raises(InputError):
            wrong()
