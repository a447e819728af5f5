import cv2
import numpy as np
import pytest

from featurize import Features
from featurize.extractors.video.shots import Shots, pieces
from featurize.extractors.video.shots.footage import SIZE, pack_thumbnails

HEIGHT, WIDTH = SIZE


def take(seed, frames=30, speed=0.5):
    """A pan over a random scene, by `speed` pixels a frame. It may be a list, with each frame's own."""
    random = np.random.default_rng(seed)
    layers = [random.normal(0, 30, (HEIGHT // size, 800 // size, 3)) for size in (2, 4, 16)]
    scene = random.uniform(90, 150, 3) + sum(cv2.resize(layer, (800, HEIGHT)) for layer in layers)
    places = np.cumsum(np.broadcast_to(speed, frames))
    return np.array([cv2.warpAffine(scene, np.array([[1, 0, -x], [0, 1, 0.0]]), (WIDTH, HEIGHT)) for x in places])


def plain(colour, frames=30):
    return np.full((frames, *SIZE, 3), colour, float)


def blend(old, new):
    shares = np.linspace(0, 1, len(old))[:, None, None, None]
    return old * (1 - shares) + new * shares


def boundaries(*parts, rate=25, **settings):
    """The kind of each transition, by its frame."""
    pictures = np.concatenate(parts).clip(0, 255).round().astype(np.uint8)
    edges = np.arange(len(pictures) + 1) / rate
    rows = Shots(**settings).finish_clip(Features(pack_thumbnails(pictures), np.c_[edges[:-1], edges[1:]]))
    assert rows.values[0] == "start"
    assert rows.times.ravel().tolist() == np.repeat([0, *rows.times[1:, 0], edges[-1]], 2)[1:-1].tolist()
    return {round(start * rate): kind for start, kind in zip(rows.times[1:, 0], rows.values[1:])}


def letterboxed(pictures):
    return pictures * (abs(np.arange(HEIGHT) - 15.5) < 9)[:, None, None]


LOOKS = {
    "plain": lambda pictures: pictures,
    "dark": lambda pictures: pictures / 6,
    "grey": lambda pictures: pictures.mean(-1, keepdims=True).repeat(3, -1),
    "letterboxed": letterboxed,
}


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("rate", [12, 25])
def test_cuts_are_exact_to_the_frame(look, rate):
    pictures = np.concatenate([take(1), take(2, 6), take(3, speed=3), take(4, speed=0)])
    assert boundaries(LOOKS[look](pictures), rate=rate) == {30: "cut", 36: "cut", 66: "cut"}


def test_repeated_frames_are_no_cuts():
    pictures = np.concatenate([take(1, 12, speed=3), take(2, 12)]).repeat(5, 0)
    assert boundaries(pictures, rate=60) == {60: "cut"}


def test_plain_colours_are_shots():
    colours = [plain(colour) for colour in [(255, 0, 0), (0, 130, 0), 0, 255]]
    assert boundaries(*colours) == {30: "cut", 60: "cut", 90: "cut"}


@pytest.mark.parametrize("length", [6, 20, 50])
def test_a_dissolve_divides_at_its_middle(length):
    old = take(1, 30 + length, speed=0.1)
    new = take(2, 30 + length, speed=0.1)
    ((frame, kind),) = boundaries(old[:30], blend(old[30:], new[:length]), new[length:]).items()
    assert kind == "dissolve"
    assert abs(frame - (30 + length / 2)) <= 2


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("look", ["plain", "letterboxed"])
def test_a_fade_out_and_in_is_one_transition(colour, look):
    old = take(1, 45)
    new = take(2, 45)
    parts = [old[:30], blend(old[30:], colour), plain(colour, 10), blend(plain(colour, 15), new[:15]), new[15:]]
    ((frame, kind),) = boundaries(*map(LOOKS[look], parts)).items()
    assert kind == "fade"
    assert abs(frame - 50) <= 1


def test_a_long_blank_is_a_shot():
    old = take(1, 45)
    assert boundaries(old[:30], blend(old[30:], 0), plain(0, 75), take(2)) == {44: "fade", 120: "cut"}


def test_fades_at_the_ends_divide_nothing():
    pictures = take(1, 70)
    assert boundaries(plain(0, 10), blend(plain(0, 20), pictures[:20]), pictures[20:50], blend(pictures[50:], 0)) == {}


@pytest.mark.parametrize("added", [[255], [120, 120], [255] * 5, [255, 180, 120, 70, 30], [255, 0, 0, 255], [-255]])
@pytest.mark.parametrize("speed", [0, 1.5])
def test_flashes_are_ignored(added, speed):
    pictures = take(1, 60, speed)
    pictures[25 : 25 + len(added)] += np.array(added)[:, None, None, None]
    assert boundaries(pictures, take(2)) == {60: "cut"}


def test_a_flash_between_two_shots_is_one_transition():
    assert list(boundaries(take(1), plain(255, 2), take(2))) == [30]


def test_a_whip_pan_is_ignored():
    assert boundaries(take(1, 60, speed=np.r_[np.zeros(22), 20 * np.hanning(16), np.zeros(22)])) == {}


def test_a_lamp_and_a_subtitle_are_ignored():
    pictures = take(1, 90, speed=0)
    pictures[:30] /= 3
    pictures[60:, 27:30, 8:40:2] = 255
    assert boundaries(pictures) == {}


def test_min_seconds_joins_short_shots():
    assert boundaries(take(1), take(2, 10), take(3), take(4, 10), min_seconds=1) == {30: "cut"}


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_the_shortest_clips_are_one_shot(frames):
    assert boundaries(take(1, frames)) == {}


def slide(seed, lines=5):
    """Dark words in lines on white, drawn large and scaled down as the decoder does."""
    random = np.random.default_rng(seed)
    page = np.full((360, 640, 3), 255, np.uint8)
    for line in range(lines):
        words = [
            "".join(random.choice(list("aeimnorstuw"), random.integers(2, 9))) for _ in range(random.integers(2, 7))
        ]
        cv2.putText(page, " ".join(words), (40, 50 + 45 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)
    return cv2.resize(page, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)[None].astype(float)


def with_speaker(pictures):
    pictures[:, :9, -12:] = take(9, len(pictures))[:, :9, :12]
    return pictures


@pytest.mark.parametrize("look", [np.array, lambda pictures: 255 - pictures, with_speaker])
def test_each_slide_is_a_shot(look):
    talk = np.concatenate([slide(seed) for seed in range(4)]).repeat(20, 0)
    assert boundaries(look(talk), rate=10) == {20: "cut", 40: "cut", 60: "cut"}


def test_a_new_bullet_point_is_no_new_slide():
    assert boundaries(np.concatenate([slide(0, lines) for lines in range(3, 7)]).repeat(20, 0), rate=10) == {}


@pytest.mark.parametrize("seconds", [1, 3, 60])
def test_one_frame_for_each_screen_is_cut_at_each(seconds):
    for screens in ([slide(seed) for seed in range(6)], [take(seed, 1) for seed in range(6)]):
        assert list(boundaries(*screens, rate=1 / seconds)) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("seconds", [1, 2])
def test_brief_slides_on_a_gradient(seconds):
    talk = np.concatenate([slide(seed) for seed in range(6)]) * np.linspace(0.5, 1, WIDTH)[:, None]
    assert list(boundaries(talk.repeat(5 * seconds, 0), rate=5)) == [5 * seconds * number for number in range(1, 6)]


@pytest.mark.parametrize("seconds", [1, 2, 10])
def test_footage_with_few_frames_is_cut_only_between_its_scenes(seconds):
    pictures = np.concatenate([take(1, 8, speed=2), take(2, 8, speed=2)])
    pictures += np.random.default_rng(0).normal(0, 18, pictures.shape)
    assert boundaries(pictures, rate=1 / seconds) == {8: "cut"}


@pytest.mark.parametrize("times", [5, 12, 25])
def test_frames_that_are_held_are_no_cuts(times):
    pictures = np.concatenate([take(1, 8, speed=2.5), take(2, 8, speed=2.5)])
    pictures += np.random.default_rng(0).normal(0, 12, pictures.shape)
    assert boundaries(pictures.repeat(times, 0)) == {8 * times: "cut"}
    assert len(boundaries(pictures.repeat(times, 0), method=1)) > 1


def test_a_long_clip_gives_the_same_shots_in_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_FRAMES", 150)
    old = take(1, 50, speed=0.1)
    new = take(2, 50, speed=0.1)
    scenes = [old[:40], blend(old[40:], new[:10]), new[10:], take(3, 23), blend(take(4, 10), 0), plain(0, 4), take(5)]
    packed = np.tile(pack_thumbnails(np.concatenate(scenes).clip(0, 255).astype(np.uint8)), (5, 1))
    times = np.c_[np.arange(len(packed)), np.arange(len(packed)) + 1] / 10
    stage = Shots().last_stage()
    for first in range(0, len(packed), 50):
        stage.push(Features(packed[first : first + 50], times[first : first + 50]))
        assert sum(map(len, stage._held)) < 500
    found = stage.finish()
    whole = Shots().finish_clip(Features(packed, times))
    assert found.values.tolist() == whole.values.tolist() and len(whole) > 15
    np.testing.assert_array_equal(found.times, whole.times)
