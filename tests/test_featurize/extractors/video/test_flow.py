"""DIS on pictures with known motion, and RAFT against torchvision's own preprocessing and forward pass."""

import cv2
import numpy as np
import pytest
import torch
from making import extract
from torchvision import models

import featurize
from featurize.engines.footprint import Footprint
from featurize.extractors.video import flow, raft_network
from featurize.extractors.video.flow import Dis, Raft
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import in_pytorch
from test_featurize.extractors.video.moving import sliding, texture, write_frames

STEPS = [(4, 0), (0, 2), (-6, 0), (0, -4), (0, 0), (2, -6)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Seven frames of 128x256 at 25 fps."""
    return write_frames(tmp_path_factory.mktemp("moving") / "slide.mkv", sliding(STEPS, 128, 256), 25)


def rows_of(video, extractor):
    return featurize.Featurizer({"flow": extractor}, device="cpu")(video)["flow"]


def assert_moves(fields, steps, pixels=0.15):
    """The mean endpoint error of each field is within `pixels`."""
    assert len(fields) == len(steps)
    errors = np.linalg.norm(fields - np.array(steps)[:, :, None, None], axis=1)
    assert errors.mean((1, 2)).max() < pixels


@pytest.mark.parametrize(("preset", "pixels"), [("medium", 0.15), ("fast", 0.5), ("ultrafast", 0.5)])
def test_a_field_says_how_far_right_and_down_the_content_moves(video, preset, pixels):
    rows = rows_of(video, Dis(size=(128, 256), preset=preset))
    assert rows.values.shape == (6, 2, 128, 256)
    assert rows.values.dtype == np.float16
    assert_moves(rows.values, STEPS, pixels)
    assert not rows.values[4].any()
    assert np.allclose(rows.times, [(frame / 25, (frame + 1) / 25) for frame in range(6)])


@pytest.mark.parametrize("fps", [8, 24, 60])
def test_no_frame_is_repeated_or_skipped_at_any_frame_rate(fps, tmp_path):
    steps = [(1, -1)] * 30
    rows = rows_of(write_frames(tmp_path / "pan.mkv", sliding(steps, 64, 64), fps), Dis(size=64))
    assert_moves(rows.values, steps)


def test_a_field_lies_on_the_earlier_frame():
    pair = np.stack([texture(128, 128)] * 2)
    patch = texture(48, 48, seed=1)
    pair[0, 16:64, 32:80] = patch
    pair[1, 16:64, 40:88] = patch
    (field,) = in_pytorch(Dis(size=128), pair[None])
    moving_columns = np.flatnonzero(field[0, 40] > 4)
    assert abs(moving_columns.mean() - 56) < abs(moving_columns.mean() - 64)
    assert_moves(field[None, :, 28:52, 44:68], [(8, 0)], 0.5)
    assert_moves(field[None, :, 88:], [(0, 0)])


@pytest.mark.parametrize(
    ("settings", "shape", "expected"),
    [
        ({"size": 128}, (128, 128), [(right / 2, down) for right, down in STEPS]),
        ({"size": 128, "resize": "crop"}, (128, 128), STEPS),
        ({"size": (128, 256), "cell": 8}, (16, 32), STEPS),
        ({"size": (128, 256), "hop": 3}, (128, 256), [STEPS[0], STEPS[3], (0, 0)]),
        ({"size": (128, 256), "fps": 12.5}, (128, 256), [(4, 2), (-6, -4), (2, -6)]),
        ({"size": (128, 256), "count": 1}, (128, 256), [STEPS[2]]),
    ],
)
def test_the_unit_is_a_pixel_of_the_scaled_picture_for_each_sampled_frame(video, settings, shape, expected):
    rows = rows_of(video, Dis(**settings))
    assert rows.values.shape[2:] == shape
    assert_moves(rows.values, expected)


def test_a_single_frame_has_one_field_without_motion(tmp_path):
    rows = rows_of(write_frames(tmp_path / "still.mkv", sliding([], 64, 64), 25), Dis(size=32))
    assert rows.values.shape == (1, 2, 32, 32)
    assert not rows.values.any()


@pytest.mark.parametrize("size", [(32, 32), (32, 512), (512, 32), (128, 128)])
def test_a_field_does_not_depend_on_its_batch(size):
    frames = sliding(STEPS[:2], *size)
    pairs = np.stack([frames[:2], frames[1:]])
    compute = Dis(size=size).load(featurize.Runtime())
    threads = cv2.getNumThreads()
    assert np.array_equal(compute(pairs)[1], compute(pairs[1:])[0])
    assert cv2.getNumThreads() == threads


def test_the_store_holds_what_the_dry_run_says(tmp_path):
    video = write_frames(tmp_path / "slide.mkv", sliding(STEPS, 64, 64), 8)
    arguments = [video, "--pipeline", "flow", "--out", tmp_path / "s.zarr"]
    estimate = extract(*arguments, "--dry-run")["estimate"]
    assert extract(*arguments)["done"] == 1
    assert extract(*arguments)["skipped"] == 1
    store = featurize.open_store(tmp_path / "s.zarr")
    assert store.row_type("flow") == featurize.ArrayRow((2, 224, 224), "float16", ("channel", "y", "x"))
    fields = store.read("flow", "slide").values
    assert fields.nbytes <= estimate["bytes"] < fields.nbytes + 3 * fields[0].nbytes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extractor": "dis", "cell": 5}, "must divide both sides"),
        ({"extractor": "dis", "size": 8}, "greater than or equal to 32"),
        ({"extractor": "dis", "size": [64, 96], "resize": "crop"}, "as one number"),
        ({"extractor": "dis", "count": 2, "hop": 2}, "not both"),
        ({"extractor": "raft", "size": 120}, "at least 128"),
        ({"extractor": "raft", "size": [128, 130]}, "multiples of 8"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(featurize.InputError, match=message):
        featurize.load_pipeline({"flow": settings})


@pytest.mark.parametrize("model", ["raft_small", "raft_large"])
def test_raft_equals_torchvisions(model, tmp_path):
    torch.manual_seed(0)
    theirs = models.get_model(model).eval()
    torch.save(theirs.state_dict(), tmp_path / "raft.pth")
    pair = sliding(STEPS[:1], 128, 136)
    prepare = models.get_model_weights(model).DEFAULT.transforms()
    earlier, later = torch.from_numpy(pair).permute(0, 3, 1, 2).split(1)
    with torch.no_grad():
        expected = theirs(*prepare(earlier, later), num_flow_updates=2)[-1].numpy()
    extractor = Raft(model=model, size=(128, 136), iterations=2, weights=str(tmp_path / "raft.pth"))
    assert_close(in_pytorch(extractor, pair[None]), expected, 1e-3)


def test_raft_in_bands_equals_raft_in_one(monkeypatch):
    torch.manual_seed(0)
    network = raft_network.PairFlow("raft_small", 2).eval().requires_grad_(False)
    pairs = torch.rand(2, 3, 2, 128, 136)
    whole = network(pairs)
    monkeypatch.setattr(raft_network, "MAX_GRIDS", 100)
    torch.testing.assert_close(network(pairs), whole, atol=1e-4, rtol=1e-4)


def test_the_largest_pair_of_raft_keeps_to_the_limits_of_a_card():
    with torch.device("meta"), torch.no_grad(), Footprint() as footprint:
        raft_network.PairFlow("raft_small", 1).eval()(torch.zeros(1, 3, 2, 2160, 2160))
    assert footprint.most_grids <= 65_535
    assert footprint.most_values < 2**31


@pytest.mark.parametrize("model", ["raft_small", "raft_large"])
def test_raft_downloads_torchvisions_default_weights(model, monkeypatch):
    monkeypatch.setattr(flow, "from_file", lambda url, sha256: (url, sha256))
    url, sha256 = Raft(model=model).checkpoint()
    assert url == models.get_model_weights(model).DEFAULT.url
    assert url.endswith(f"-{sha256}.pth")
