"""Five and ten crops, and a last short window, against torchvision's crops."""

import numpy as np
import pytest
import torch
from making import write_video
from torchvision.transforms import functional

import featurize
from featurize import View
from featurize.extractors.crops import uncropped_view
from test_featurize.engines.networks import assert_close, pictures
from test_featurize.extractors.generating import in_pytorch, make, tiny_model


@pytest.mark.parametrize(
    ("view", "size"),
    [(View((224, 224)), (256, 340)), (View((224, 224), 256), (256, 340)), (View((112, 112), (128, 171)), (128, 171))],
)
def test_crops_are_cut_from_the_published_sizes(view, size):
    assert uncropped_view(view) == View(size)


@pytest.mark.parametrize(
    ("name", "kind", "settings", "shape"),
    [
        ("hf-image", "CLIP", {"crops": 10}, (10, 32)),
        ("hf-image", "CLIP", {"crops": 5, "pool": "none"}, (5, 5, 32)),
        ("xclip", "XCLIP", {"crops": 10, "rows": "frames"}, (10, 32)),
    ],
)
def test_each_crop_gives_the_row_of_torchvisions_crop(tmp_path, name, kind, settings, shape):
    tiny_model(tmp_path, kind)
    extractor = make(name, model="tiny", weights=tmp_path, **settings)
    single = extractor.model_copy(update={"crops": 1})
    batch = pictures(2, extractor.needs().shape)
    rows = in_pytorch(extractor, batch)
    assert extractor.row_type().shape == shape and extractor.row_type().dimensions[0] == "crop"
    assert "crops" not in single.recipe().settings
    crops = functional.ten_crop(torch.from_numpy(batch).movedim(-1, -3), [32, 32])[: shape[0]]
    compute = single.load(featurize.Runtime(engine="torch"))
    expected = [compute(crop.movedim(-3, -1).contiguous().numpy()) for crop in crops]
    assert_close(rows, np.stack(expected, axis=-len(shape)))


@pytest.mark.usefixtures("no_trial")
def test_a_last_short_window_is_padded_or_dropped(tmp_path):
    tiny_model(tmp_path, "XCLIP")
    settings = {"weights": tmp_path, "fps": 8, "rows": "window"}
    pipeline = {"padded": make("xclip", **settings), "dropped": make("xclip", last_window="drop", crops=5, **settings)}
    rows = featurize.Featurizer(pipeline, device="cpu")(write_video(tmp_path / "a.mp4", frames=20))
    assert (rows["padded"].values.shape, rows["dropped"].values.shape) == ((3, 32), (2, 5, 32))
    assert "last_window" not in pipeline["padded"].recipe().settings
