"""A split's rank survives the ways in which a clip is copied."""

import copy
import dataclasses
import json
import pickle

from featurize.clip import Clip, SplitRank


def test_a_made_up_split_stays_made_up_until_the_user_states_one():
    clip = Clip("a").with_made_up_split("test", seed=0)
    through_json = Clip(**json.loads(json.dumps(dataclasses.asdict(clip))))
    for same in (pickle.loads(pickle.dumps(clip)), copy.deepcopy(clip), through_json):
        assert same.split_rank == SplitRank.RANDOM
        assert dataclasses.replace(same, captions=("x",)).split_rank == SplitRank.RANDOM
        assert dataclasses.replace(same, split="test").split_rank == SplitRank.STATED
