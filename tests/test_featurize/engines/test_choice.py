"""The choice among engines, on a clock that the tests set."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch import nn

from featurize.engines import storage, trial
from featurize.engines.interface import EngineUse, load_on
from featurize.engines.target import Target
from test_featurize.engines.networks import load, seeded, tiny_network

pytestmark = pytest.mark.usefixtures("own_cache")


class Engines:
    """Each stands on plain PyTorch, takes its `seconds` for an input, and has its `faults` applied to its rows."""

    def __init__(self):
        self.now = 0.0
        self.seconds = {"kernels": 0.1, "torch": 0.2, "onednn": 0.3}
        self.faults = {}
        self.loads = []

    def load_on(self, engine, spec, precision):
        self.loads.append(engine)
        plain = load_on("torch", spec, "exact")

        def compute(batch):
            self.now += self.seconds[engine] * len(batch)
            return self.faults.get(engine, lambda rows: rows)(plain(batch))

        compute.use = EngineUse(engine, "exact" if engine == "torch" else precision)
        return compute


@pytest.fixture
def engines(monkeypatch):
    engines = Engines()
    monkeypatch.setattr(trial, "load_on", engines.load_on)
    monkeypatch.setattr(trial.time, "thread_time", lambda: engines.now)
    return engines


def chosen(**settings):
    return load(tiny_network, **settings)[1]


@pytest.mark.parametrize("fastest", ["kernels", "torch", "onednn"])
def test_the_fastest_engine_is_taken(engines, fastest):
    engines.seconds[fastest] = 0.05
    assert chosen() == EngineUse(fastest, "exact")


def test_a_lead_within_the_noise_changes_nothing(engines):
    engines.seconds["onednn"] = 0.098
    assert chosen().engine == "kernels"


@pytest.mark.parametrize(
    "fault",
    [lambda rows: rows * 1.001, lambda rows: rows * np.nan, lambda rows: rows[:, :1], lambda rows: 1 / 0],
    ids=["inaccurate", "nan", "shape", "raises"],
)
def test_an_engine_that_fails_or_is_inaccurate_is_passed_over(engines, fault):
    engines.faults["kernels"] = fault
    assert chosen() == EngineUse("torch", "exact")
    assert "kernels was passed over" in chosen(engine="kernels").reason


def test_a_lack_of_memory_decides_nothing_for_later_processes(engines):
    def lacks_memory(rows):
        raise MemoryError

    engines.faults["kernels"] = lacks_memory
    assert chosen().engine == "torch"
    del engines.faults["kernels"]
    storage._not_kept.clear()
    assert chosen().engine == "kernels"


def test_fast_says_why_it_is_exact(engines):
    engines.seconds["torch"] = 0.01
    use = chosen(precision="fast")
    assert (use.engine, use.precision) == ("torch", "exact")
    assert "no faster" in use.reason


def test_of_workers_that_start_together_one_holds_the_trial(engines):
    with ThreadPoolExecutor(3) as pool:
        assert {use.engine for use in pool.map(lambda _: chosen(), range(3))} == {"kernels"}
    assert engines.loads.count("onednn") == 1


def test_the_choice_is_kept_for_one_kind_of_processor(engines, monkeypatch):
    chosen()
    engines.seconds["onednn"] = 0.01
    assert chosen().engine == "kernels"
    other = Target("another", "", lanes=8, rows=6, vectors=2)
    monkeypatch.setattr(Target, "host", lambda: other)
    assert chosen().engine == "onednn"


def test_a_slow_transformer_is_judged_by_its_first_layers(monkeypatch):
    reached = set()
    network = seeded(lambda: nn.Sequential(*[nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8)) for _ in range(6)]))
    for number, block in enumerate(network):
        block.register_forward_hook(lambda *_, number=number: reached.add(number))
    monkeypatch.setattr(trial, "MAX_PASS_SECONDS", -1)
    spec = trial.NetworkSpec(lambda: network, "key", (8,), keeps_module=True)
    assert trial.best_engine(spec, "exact", "onednn")[0] == EngineUse("onednn", "exact")
    assert reached == {0, 1}
    assert not any("forward" in vars(layer) for layer in network.modules()), "the trial left its changes behind"
