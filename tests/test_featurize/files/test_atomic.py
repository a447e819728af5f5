"""Files that are replaced in one step."""

import os

from featurize.files.atomic import write_file


def test_the_new_bytes_reach_the_disk_before_the_old_ones_go(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    path.write_text("old")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_size, path.read_text())))
    write_file(path, "newer")
    assert synced == [(len("newer"), "old")]
    assert path.read_text() == "newer"
