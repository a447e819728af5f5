"""A store in one file."""

import numpy as np
import zarr
from making import contents, run

from featurize import open_store


def test_pack(world, tmp_path):
    packed = tmp_path / "world.zip"
    run("featurize", "pack", world, "--out", packed)
    assert contents(packed) == contents(world) and open_store(packed).clips() == open_store(world).clips()
    plain = zarr.open(zarr.storage.ZipStore(packed), mode="r")
    np.testing.assert_array_equal(plain["picture"]["c00"][:], open_store(world).read("picture", "c00").values)
    run("featurize", "pack", world, "--out", packed)
    (tmp_path / "mine.zip").write_text("mine")
    assert "exists" in run("featurize", "pack", world, "--out", tmp_path / "mine.zip", status=2).stderr
    assert (
        "read-only"
        in run("featurize", "import", world.parent / "mfcc.npz", "--feature", "x", "--out", packed, status=2).stderr
    )


def test_a_url_is_not_taken_for_a_folder(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "on this machine" in run("featurize", "pack", world, "--out", "s3://bucket/a.zip", status=2).stderr
    assert not (tmp_path / "s3:").exists()
