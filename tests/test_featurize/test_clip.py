"""A split's rank survives the ways in which a clip is copied."""

import copy
import dataclasses
import json
import pickle

import numpy as np

from featurize.clip import Clip, SplitRank


def test_a_made_up_split_stays_made_up_until_the_user_states_one():
    clip = Clip("a").with_made_up_split("test", seed=0)
    through_json = Clip(**json.loads(json.dumps(dataclasses.asdict(clip))))
    for same in (pickle.loads(pickle.dumps(clip)), copy.deepcopy(clip), through_json):
        assert same.split_rank == SplitRank.RANDOM
        assert dataclasses.replace(same, captions=("x",)).split_rank == SplitRank.RANDOM
        assert dataclasses.replace(same, split="test").split_rank == SplitRank.STATED


def test_numpys_numbers_become_plain_ones():
    line = Clip("a", "a.mp4", start=np.int64(1), end=np.float32(2.5), fps=np.float64(25)).as_line()
    assert json.dumps(line) == '{"id": "a", "video": "a.mp4", "start": 1, "end": 2.5, "fps": 25.0}'
