"""Real processes that are killed, crash or hang."""

import os
import shutil
import signal

from making import contents, counts, write_video

from .processes import CLIPS, is_running, message_of, stored_clips, summary_of, wait_for


def test_a_killed_worker_costs_no_clip_and_each_worker_loads_once(start_extract, store, clean, tmp_path):
    log = tmp_path / "loads"
    log.touch()
    process = start_extract(PROBE_DELAY="0.3", PROBE_LOG=str(log))
    wait_for(lambda: stored_clips(store) and len(log.read_text().split()) == 2)
    os.kill(int(log.read_text().split()[0]), signal.SIGKILL)

    assert counts(summary_of(process)) == [CLIPS, 0, 0, 0]
    assert contents(store) == clean
    pids_that_loaded = log.read_text().split()
    assert len(set(pids_that_loaded)) == len(pids_that_loaded)


def as_in_a_terminal():
    """A shell's background job ignores Ctrl-C, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_run_that_is_stopped_in_every_way_goes_on(start_extract, store, clean):
    def stop_half_way(send, signal_number, status):
        before = stored_clips(store)
        process = start_extract("--workers", 1, PROBE_DELAY="0.3", preexec_fn=as_in_a_terminal)
        wait_for(lambda: stored_clips(store) > before)
        children = process.children(recursive=True)
        send(process.pid, signal_number)
        message_of(process, status)
        wait_for(lambda: not any(is_running(child) for child in children))
        assert contents(store).items() <= clean.items()

    stop_half_way(os.killpg, signal.SIGINT, 130)
    stop_half_way(os.kill, signal.SIGTERM, 143)
    stop_half_way(os.kill, signal.SIGKILL, -signal.SIGKILL)
    stop_half_way(os.killpg, signal.SIGKILL, -signal.SIGKILL)

    assert summary_of(start_extract("--workers", 0))["skipped"] > 0
    assert contents(store) == clean
    assert list(store.glob("_featurize/drafts/*")) == []


def test_only_the_clips_that_crash_or_hang_a_worker_fail(start_extract, videos, store, clean, tmp_path):
    folder = shutil.copytree(videos, tmp_path / "videos")
    write_video(folder / "crash.mp4", colour=(255, 0, 0), frames=16)
    write_video(folder / "hang.mp4", colour=(0, 0, 255), frames=16)
    summary = summary_of(start_extract("--timeout", 4, source=folder), status=1)
    assert counts(summary) == [CLIPS, 0, 0, 2]
    assert contents(store) == clean
    assert "crashed" in summary["failures"]["crash"]
    assert "hung" in summary["failures"]["hang"]
