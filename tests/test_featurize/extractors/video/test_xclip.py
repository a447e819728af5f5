"""The rows that X-CLIP gives for windows that overlap."""

import pytest
from making import write_video

import featurize
from test_featurize.extractors.generating import make, tiny_model


@pytest.mark.parametrize(("chosen", "rows_a_second"), [({}, 2), ({"rows": "frames"}, 8)])
def test_overlapping_windows_give_a_row_each_unless_the_feature_was_begun_with_frames(tmp_path, chosen, rows_a_second):
    tiny_model(tmp_path / "model", "XCLIP")
    settings = {"weights": tmp_path / "model", "fps": 8, "window": 8, "hop": 4}
    for name, own in (("a", chosen), ("b", {})):
        video = write_video(tmp_path / f"{name}.mp4", frames=16, sound=False)
        featurize.extract(video, tmp_path / "s", {"f": make("xclip", **settings, **own)}, workers=0, device="cpu")
        starts = featurize.open_store(tmp_path / "s").read("f", name).times[:, 0]
        assert len(starts) > 2 and starts.tolist() == [row / rows_a_second for row in range(len(starts))]
