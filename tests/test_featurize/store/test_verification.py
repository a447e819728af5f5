"""Finding and repairing what is damaged or has been deleted."""

import json
import shutil

import pytest
from making import contents, counts, extract, run, write_videos
from probes import Cells

import featurize
from featurize import open_store
from featurize.store import inventory
from featurize.store.pieces import PieceLog
from featurize.store.store import Store


def test_verify_names_and_repair_mends(tmp_path, into):
    videos, store = write_videos(tmp_path / "videos", 5), tmp_path / "s.zarr"
    extract(videos, *into)
    whole = contents(store)
    chunk = store / "cells/v000/c.0.0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    (store / "cells/v001/c.0.0").unlink()
    (store / "cells/v002/zarr.json").write_text('{"zarr_f')
    (store / "cells/v003/zarr.json").unlink()
    (piece,) = (store / "_featurize/manifest").iterdir()
    piece.write_bytes(piece.read_bytes()[:-9])
    report = run("featurize", "verify", store, status=1).stdout
    assert all(f"clip v00{number}" in report for number in range(4)) and "v004" not in report and piece.name in report
    run("featurize", "verify", store, "--repair")
    assert counts(extract(videos, *into)) == [4, 1, 0, 0]
    assert contents(store) == whole and featurize.verify(store) == []


@pytest.fixture
def two_runs(tmp_path, into):
    """A store that two runs have written, the second of which changed only a caption."""
    videos = write_videos(tmp_path / "videos", 3)
    extract(videos, *into)
    (videos / "captions.csv").write_text("video,caption\nv000,a wall\n")
    extract(videos, *into)
    return tmp_path / "s.zarr"


def delete(store, pattern):
    paths = list(store.glob(pattern))
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("pattern", "said", "recomputed"),
    [
        ("cells/v001", "cells of clip v001: its array has been deleted", 1),
        ("cells", "cells: this feature has been deleted", 3),
        ("cells/zarr.json", "cells/zarr.json: its recipe has been deleted", 0),
        ("_featurize/manifest/00000001-*", "this piece of the manifest has been deleted", 0),
        ("_featurize/manifest/00000002-*", "this piece of the manifest has been deleted", 0),
        ("_featurize", "the manifest lacks clips that have features: v000, v001, v002", 0),
    ],
)
def test_a_deleted_part_is_missed_and_repaired(two_runs, tmp_path, into, pattern, said, recomputed):
    whole = contents(two_runs)
    clips = open_store(two_runs).manifest
    delete(two_runs, pattern)
    assert said in run("featurize", "verify", two_runs, status=1).stdout
    run("featurize", "verify", two_runs, "--repair")
    assert featurize.verify(two_runs) == []
    assert extract(tmp_path / "videos", *into)["done"] == recomputed
    assert contents(two_runs) == whole and open_store(two_runs).manifest == clips


def test_a_store_without_an_inventory_shows_a_lost_piece_by_the_gap(two_runs):
    delete(two_runs, "_featurize/inventory")
    delete(two_runs, "_featurize/manifest/00000001-*")
    assert [damage.key for damage in featurize.verify(two_runs)] == ["_featurize/manifest/00000001-*"]


def test_a_recipe_without_a_copy_is_left_to_the_user(two_runs, tmp_path, into):
    delete(two_runs, "_featurize/recipes")
    delete(two_runs, "cells/zarr.json")
    assert "1 cannot be repaired" in run("featurize", "verify", two_runs, "--repair", status=1).stdout
    assert "its recipe is lost" in extract(tmp_path / "videos", *into, status=2)
    assert extract(tmp_path / "videos", *into, "--recompute", "cells")["done"] == 3
    assert featurize.verify(two_runs) == []


def test_a_users_own_folder_in_the_store_is_no_damage(two_runs):
    (two_runs / "notes" / "old").mkdir(parents=True)
    assert featurize.verify(two_runs) == []


@pytest.mark.parametrize("is_torn", [False, True])
def test_the_stores_own_description_is_restored(two_runs, tmp_path, into, is_torn):
    whole = contents(two_runs)
    delete(two_runs, "zarr.json")
    if is_torn:
        (two_runs / "zarr.json").write_text('{"zarr_f')
    assert "verify --repair" in extract(tmp_path / "videos", *into, status=2)
    assert [damage.key for damage in featurize.verify(two_runs)] == ["zarr.json"]
    featurize.verify(two_runs, repair=True)
    assert featurize.verify(two_runs) == [] and contents(two_runs) == whole


def test_a_repair_deletes_nothing_that_an_inventory_names_outside_the_store(two_runs, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    line = json.dumps({"added": ["cells/../../thesis.txt", "cells/..", "cells/.", "cells/"]})
    PieceLog(open_store(two_runs).backend, inventory.FOLDER).append(line.encode())
    assert featurize.verify(two_runs, repair=True) == []
    assert (tmp_path / "thesis.txt").exists()


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_clip_that_came_back_in_a_lost_piece_keeps_its_features(two_runs, tmp_path, into, is_torn):
    featurize.remove(two_runs, clips="v001")
    extract(tmp_path / "videos", *into)
    whole = contents(two_runs)
    piece = max((two_runs / "_featurize/manifest").iterdir())
    piece.write_text("{") if is_torn else piece.unlink()
    featurize.verify(two_runs, repair=True)
    assert featurize.verify(two_runs) == [] and contents(two_runs) == whole


def test_a_damaged_note_of_a_setup_is_found(two_runs):
    (note,) = (two_runs / "_featurize/setups/cells").iterdir()
    note.write_text(note.read_text().replace("exact", "fast"))
    assert [damage.key for damage in featurize.verify(two_runs, repair=True)] == [
        f"_featurize/setups/cells/{note.name}"
    ]
    assert featurize.verify(two_runs) == []


def test_a_marker_that_is_cut_short_names_no_array(tmp_path):
    backend = Store(tmp_path).backend
    inventory.mark(backend, "cells/v10")
    (markers,) = (tmp_path / inventory.MARKERS).iterdir()
    markers.write_bytes(markers.read_bytes() + b"<cells/v1")
    inventory.mark(backend, "cells/v12")
    assert inventory.Inventory(backend).keys == {"cells/v10", "cells/v12"}


def test_an_array_of_a_killed_run_is_missed(tmp_path, monkeypatch):
    store = tmp_path / "s.zarr"
    with monkeypatch.context() as killed:
        killed.setattr(Store, "flush", lambda self, quickly=False: None)
        featurize.extract(write_videos(tmp_path / "videos", 3), store, {"cells": Cells()}, workers=0)
    featurize.remove(shutil.copytree(store, tmp_path / "other.zarr"), clips="v001")
    assert featurize.verify(store) == featurize.verify(tmp_path / "other.zarr") == []
    shutil.rmtree(store / "cells/v001")
    assert [(damage.feature, damage.clip) for damage in featurize.verify(store, repair=True)] == [("cells", "v001")]
    assert featurize.verify(store) == []
