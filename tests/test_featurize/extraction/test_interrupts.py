"""Ctrl-C waits for a batch of captions, in this process and on workers."""

import os
import signal
import time

import pytest
from making import write_videos

import featurize


def writer(interrupts):
    """Its first batch interrupts the test's process. The class is made here, so that it goes to a worker by value."""
    client = os.getpid()

    class Writer(featurize.Extractor):
        name = "writer"
        role = "caption"

        def needs(self):
            return featurize.Frames(featurize.View((2, 2)), count=1)

        def row_type(self):
            return featurize.TextRow()

        def batch_size(self, device):
            return 2

        def load(self, runtime):
            def write(batch):
                for _ in range(interrupts):
                    os.kill(client, signal.SIGINT)
                if os.getpid() != client:
                    time.sleep(2)
                return ["a caption"] * len(batch)

            return write

    return Writer()


@pytest.mark.parametrize(("workers", "interrupts", "kept"), [(0, 1, 2), (0, 2, 0), (1, 1, 2)])
def test_the_first_ctrl_c_waits_and_the_second_does_not(tmp_path, workers, interrupts, kept):
    videos = write_videos(tmp_path / "videos", 12, sound=False)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            featurize.extract(videos, tmp_path / "s.zarr", {"text": writer(interrupts)}, workers=workers)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(featurize.open_store(tmp_path / "s.zarr").ids("text")) == kept
