"""Where the cache is, and the facts that it remembers."""

import hashlib
from pathlib import Path

import platformdirs

from featurize.files import cache
from test_featurize.files.fixtures import flip_bit


def test_the_folder_is_the_chosen_one_or_an_existing_one_or_the_systems(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("FEATURIZE_CACHE", raising=False)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, appauthor: tmp_path / "Caches" / name)
    assert cache.cache_folder() == tmp_path / "Caches/featurize"
    (tmp_path / ".cache/featurize").mkdir(parents=True)
    assert cache.cache_folder() == tmp_path / ".cache/featurize"
    monkeypatch.setenv("FEATURIZE_CACHE", "~/mine")
    assert cache.cache_folder() == tmp_path / "mine"


def test_a_fact_is_computed_once(own_cache):
    assert cache.remembered(["size"], lambda: (3, 4)) == [3, 4]
    assert cache.remembered(["size"], lambda: (5, 6)) == [3, 4]


def test_no_flipped_bit_changes_a_fact(own_cache):
    fact = {"mean": [0.485, 0.456], "crop": "centre"}
    cache.remembered(["fact"], lambda: fact)
    (path,) = own_cache.glob("facts/*")
    whole = path.read_bytes()
    for position in range(0, 8 * len(whole), 3):
        path.write_bytes(whole)
        flip_bit(path, *divmod(position, 8))
        assert cache.remembered(["fact"], lambda: fact) == fact


def test_a_cache_that_cannot_be_written_only_costs_time(own_cache):
    own_cache.write_text("a file where the folder should be")
    assert cache.remembered(["fact"], lambda: 7) == 7


def test_a_new_process_notices_damage_that_left_the_files_times_alone(own_cache, tmp_path, monkeypatch):
    path = tmp_path / "weights"
    path.write_bytes(bytes(100))
    before = cache.file_digest(path)
    status = path.stat()
    real_stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda self, **options: status if self == path else real_stat(self, **options))
    flip_bit(path)
    cache._digest_of_version.cache_clear()
    assert cache.file_digest(path) == hashlib.sha256(path.read_bytes()).hexdigest() != before
