"""How many workers a run starts, and what each of them gets."""

import json

import pytest

import featurize
from featurize.engines.gpu_trial import Gpu
from featurize.extraction import worker_count
from featurize.extraction.executors.local import _decoders_of
from featurize.extraction.network import load_networks
from featurize.extraction.weight_sizes import loaded_bytes
from featurize.extraction.worker_count import Workers, plan_workers
from featurize.files.downloads import Weights

GIB = 1 << 30
MANY = 10_000


class Heavy(featurize.Extractor):
    name = "heavy"

    gib: float = 0

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=1)

    def width(self):
        return 1

    def memory_bytes(self):
        return int(self.gib * GIB)

    def load(self, runtime):
        return lambda batch: batch[:, 0, 0, :1]


class Describing(Heavy):
    role = "caption"


@pytest.fixture
def machine(monkeypatch):
    def machine(cores, memory_gib, cards_gib=()):
        gpus = {str(number): Gpu("card", None, size * GIB) for number, size in enumerate(cards_gib)}
        monkeypatch.setattr(worker_count, "cores", lambda: cores)
        monkeypatch.setattr(worker_count, "_memory_bytes", lambda: memory_gib * GIB)
        monkeypatch.setattr(worker_count, "working_gpus", lambda: gpus)

    return machine


@pytest.mark.parametrize(
    ("extractor", "clips", "asked_for", "expected"),
    [
        (Heavy(), MANY, None, Workers(16)),
        (Heavy(), 4, None, Workers(4, threads=4)),
        (Heavy(gib=4), MANY, None, Workers(5, threads=3)),
        (Heavy(gib=32), MANY, None, Workers(1, threads=8)),
        (Heavy(gib=32), MANY, 3, Workers(3)),
        (Describing(), 7, None, Workers(0)),
        (Describing(), 7, 2, Workers(2)),
        (Describing(), 16, None, Workers(4, threads=4)),
        (Describing(gib=2), MANY, None, Workers(3, threads=5)),
    ],
)
def test_where_clips_or_memory_are_short_fewer_workers_divide_the_cores(machine, extractor, clips, asked_for, expected):
    machine(cores=16, memory_gib=24)
    assert plan_workers({"f": extractor}, "cpu", clips, asked_for) == expected


@pytest.mark.parametrize(
    ("cores", "memory_gib", "cards_gib", "extractor", "gpus"),
    [
        (16, 128, [78], Heavy(gib=1), "0000"),
        (16, 128, [78, 78], Heavy(gib=1), "0101"),
        (2, 128, [78], Heavy(gib=1), "0"),
        (64, 512, [139], Heavy(), "00000000"),
        (32, 128, [8, 24], Heavy(), "011"),
        (32, 128, [78], Heavy(gib=30), "0"),
        (32, 12, [78], Heavy(gib=1), "00"),
        (64, 512, [0, 0], Heavy(), "01"),
        (64, 512, [78, 78], Describing(gib=2), "01"),
        (8, 512, [1, 24, 24], Heavy(gib=1), "12"),
        (8, 512, [24, 9, 22], Describing(gib=32), "02"),
        (8, 512, [1], Heavy(gib=1), "0"),
    ],
)
def test_workers_share_a_gpu_as_far_as_cores_and_memory_allow(machine, cores, memory_gib, cards_gib, extractor, gpus):
    machine(cores, memory_gib, cards_gib)
    assert plan_workers({"f": extractor}, "cuda", MANY) == Workers(len(gpus), gpus=tuple(gpus))


def test_a_number_that_is_asked_for_is_spread_over_the_gpus(machine):
    machine(16, 128, [8, 8])
    assert plan_workers({"f": Heavy()}, "cuda", MANY, 3).gpus == ("0", "1", "0")


def test_a_worker_with_several_cores_decodes_beside_its_networks():
    assert _decoders_of(Workers(2), {"f": Heavy()}) == 1
    assert _decoders_of(Workers(1, threads=2), {"f": Heavy()}) == 2
    assert _decoders_of(Workers(1, threads=2), {"f": Describing()}) == 1


def test_work_without_a_network_takes_every_core_beside_a_gpu(machine):
    machine(16, 128, [78])
    assert plan_workers(featurize.load_pipeline({"mfcc": {"extractor": "mfcc"}}), "cuda", MANY) == Workers(16)


def test_weights_count_once_and_as_float32(tmp_path):
    class FromFile(Heavy):
        def memory_bytes(self):
            return None

        def checkpoint(self):
            return Weights(tmp_path, "a folder")

    header = json.dumps({"w": {"dtype": "BF16", "shape": [1000]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert loaded_bytes({"early": FromFile(), "late": FromFile(), "other": Heavy(gib=1)}) == 4000 + GIB


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_weights_that_the_machine_cannot_hold_are_refused_before_they_are_loaded(device):
    with pytest.raises(featurize.InputError, match=r"weights of huge take .* smaller model"):
        load_networks({"huge": Heavy(gib=1e6)}, featurize.Runtime(device))
