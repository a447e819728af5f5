"""Features on one clock."""

import numpy as np
import pytest

from featurize import ArrayRow, Clip, InputError, Recipe, TextRow
from featurize.store.joining import Joiner, RowLayout, pooled
from featurize.store.record import Origin
from featurize.store.store import Store


def even(rows, seconds):
    return (np.arange(rows)[:, None] + [0, 1]) * seconds


def store_with(path, untimed=(), **features):
    """Each feature is the values and the times of the one clip, `c`."""
    store = Store(path)
    store.create()
    store.add_clips([Clip("c")])
    for name, (values, times) in features.items():
        values = np.asarray(values)
        recipe = Recipe("test", 1, {})
        store.add_feature(name, recipe)
        row_type = TextRow() if values.dtype.kind == "U" else ArrayRow(values.shape[1:])
        writer = store.writer(name, "c", Origin(recipe.id, "1:source"), row_type)
        writer.append(values, np.asarray(times, float))
        writer.commit(timed=name not in untimed)
    return store


def joined(store, features, **layout):
    return Joiner(store, features, RowLayout(**layout)).read("c")


@pytest.mark.parametrize("seed", range(5))
def test_pooling_is_the_mean_weighted_by_shared_seconds(seed):
    random = np.random.default_rng(seed)
    times, clock = (random.uniform(0, 60, (rows, 1)) + [0, 1] * random.uniform(0.1, 4, (rows, 1)) for rows in (20, 30))
    values = random.normal(size=(20, 3, 2))
    shared = (np.minimum(clock[:, None, 1], times[:, 1]) - np.maximum(clock[:, None, 0], times[:, 0])).clip(0)
    expected = np.einsum("ij,jkl->ikl", shared / shared.sum(1, keepdims=True).clip(1e-9), values)
    means, mask = pooled(values, times, clock)
    assert np.allclose(means, expected) and mask.tolist() == shared.any(1).tolist() and not mask.all()


def test_faster_rows_are_averaged_slower_ones_repeated_and_gaps_masked(tmp_path):
    store = store_with(
        tmp_path,
        picture=([[1], [2], [3], [4]], even(4, 1)),
        fast=(np.arange(8), even(8, 0.5)),
        slow=([[7, 8]], [[0, 2]]),
        silent=(np.empty((0, 1)), np.empty((0, 2))),
    )
    rows = joined(store, ["fast", "picture", "slow", "silent"], align="picture")
    assert rows.values.tolist() == [[0.5, 1, 7, 8, 0], [2.5, 2, 7, 8, 0], [4.5, 3, 0, 0, 0], [6.5, 4, 0, 0, 0]]
    assert rows.mask.sum(0).tolist() == [4, 4, 2, 0] and rows.channels["slow"] == slice(2, 4)
    assert joined(store, ["silent", "picture"]).values.shape == (0, 2)
    assert joined(store, ["silent", "picture"], every=3).times.tolist() == [[0, 3], [3, 4]]
    assert joined(store, ["silent"], segments=2).values.tolist() == [[0], [0]]


def test_two_streams_with_the_same_overlapping_windows_keep_their_values(tmp_path):
    windows = (np.arange(5)[:, None] * 4 + [0, 16]) / 30
    values = np.array([[0], [9], [0], [3], [1]], "f4")
    store = store_with(tmp_path, rgb=(values, windows), flow=(values, windows))
    assert np.array_equal(joined(store, ["rgb", "flow"]).values, np.hstack([values, values]))


def test_crops_keep_their_axis_and_each_feature_is_normalised_by_itself(tmp_path):
    crops = np.random.default_rng(0).normal(size=(3, 10, 4))
    store = store_with(tmp_path, crops=(crops, even(3, 1)), sound=([[30, 40]], [[0, 1]]))
    rows = joined(store, ["crops", "sound"], segments=32, normalize=True)
    assert rows.values.shape == (32, 10, 6) and np.allclose(np.linalg.norm(rows.values[..., :4], axis=-1), 1)
    assert np.allclose(rows.values[0, :, 4:], [0.6, 0.8]) and not rows.values[-1, :, 4:].any()


def test_rows_without_times_can_only_be_cut_into_segments(tmp_path):
    store = store_with(tmp_path, ["counted"], counted=([1, 3, 5, 7], even(4, 1)), timed=([1, 2], even(2, 10)))
    assert joined(store, ["counted", "timed"], segments=2).values.tolist() == [[2, 1], [6, 2]]
    with pytest.raises(InputError, match="counted was imported without times"):
        joined(store, ["timed", "counted"])


@pytest.mark.parametrize(
    ("features", "layout", "cause"),
    [
        (["vector", "words"], {}, "words holds text"),
        (["vector", "maps"], {}, "maps have the shape"),
        (["vector", "vector"], {}, "once"),
        (["vector"], {"align": "vectr"}, "Did you mean 'vector'"),
        (["vector"], {"every": 2, "segments": 3}, "Give one of"),
        (["vector"], {"every": float("nan")}, "`every=`"),
        (["vector"], {"segments": 0}, "`segments=`"),
    ],
)
def test_what_cannot_be_joined_is_named(features, layout, cause, tmp_path):
    times = even(1, 1)
    store = store_with(tmp_path, vector=([[1]], times), words=(["hi"], times), maps=(np.ones((1, 2, 2, 2)), times))
    with pytest.raises(InputError, match=cause):
        joined(store, features, **layout)
