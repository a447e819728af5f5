"""Memory that runs out, and the bound on what waits to be computed."""

import time
import weakref

import numpy as np
import pytest
import torch
from making import write_video

import featurize
from featurize.extraction import feeding, network
from featurize.media.item import Item

FORMS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
    RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB)"),
    RuntimeError("Invalid buffer size: 16.00 GB"),
    RuntimeError("DefaultCPUAllocator: not enough memory"),
]


def failing_above(most, error):
    class OwnTorchCode(featurize.Extractor):
        name = "own"

        def needs(self):
            return featurize.Frames(featurize.View((4, 4)), fps=8)

        def width(self):
            return 3

        def load(self, runtime):
            def compute(batch):
                if len(batch) > most:
                    raise error
                return batch[:, 0, 0]

            return compute

    return featurize.Featurizer({"f": OwnTorchCode()}, device="cpu")


@pytest.mark.parametrize("error", FORMS, ids=lambda error: str(error)[:30])
def test_every_form_of_out_of_memory_halves_the_batch(tmp_path, error):
    video = write_video(tmp_path / "a.mp4", sound=False)
    np.testing.assert_array_equal(
        failing_above(2, error)(video)["f"].values, failing_above(99, error)(video)["f"].values
    )


def test_another_error_is_not_taken_for_it(tmp_path):
    with pytest.raises(featurize.ClipError, match="shapes cannot be multiplied"):
        failing_above(2, RuntimeError("shapes cannot be multiplied"))(write_video(tmp_path / "a.mp4"))


def test_no_room_for_one_input_stops_the_run_with_the_ways_on(tmp_path, monkeypatch):
    monkeypatch.setattr(network.log, "warning", lambda *_: pytest.fail("it says that it goes on"))
    with pytest.raises(
        featurize.Error, match=r"f runs out of memory on a single input \(CUDA out of memory\).*`workers=`"
    ):
        failing_above(0, FORMS[0])(write_video(tmp_path / "a.mp4"))


def test_the_error_of_an_input_that_does_not_fit_holds_none_of_its_tensors():
    made = []

    def compute(batch):
        activations = torch.zeros(4)
        made.append(weakref.ref(activations))
        raise RuntimeError("CUDA error: out of memory")

    forward_pass = failing_above(0, None).networks["f"].forward_pass
    forward_pass.compute = compute
    with pytest.raises(MemoryError) as raised:
        forward_pass([np.zeros((4, 4, 3), np.uint8)])
    assert made[0]() is None, raised


def test_decoders_wait_while_the_queue_holds_its_bytes(monkeypatch):
    window = np.broadcast_to(np.uint8(0), (100 << 20,))
    decoded = []

    def decode(requests, indices, files):
        for _ in range(50):
            decoded.append(window.nbytes)
            yield indices[0], ("f", Item(window, 0, 1, 1))

    monkeypatch.setattr(feeding, "_passes_for_threads", lambda requests, threads: [[0], [1]])
    monkeypatch.setattr(feeding, "_events_of", decode)
    events = feeding.feed([None, None], threads=2)
    next(events)
    time.sleep(0.2)
    assert len(decoded) <= 1 + 3 + 2  # the one taken, those that fill the queue, and one in each thread's hands
    assert len(list(events)) == 99
