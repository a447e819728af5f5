"""The names of arrays."""

import numpy as np

from featurize.store.names import escape, unescape
from test_featurize.store.writing import random_id


def test_escaping_is_reversible_and_safe():
    random = np.random.default_rng(0)
    for clip in (random_id(random) for _ in range(3000)):
        name = escape(clip)
        assert unescape(name) == clip
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.%")
        assert not name.startswith("__") and not name.endswith(".")
        assert name != "zarr.json" and name.split(".")[0].lower() not in ("con", "nul")
    assert [escape(c) for c in ("video0", "-a_b.c", "__x", "a/b", "aux")] == [
        "video0",
        "-a_b.c",
        "%5F_x",
        "a%2Fb",
        "%61ux",
    ]
