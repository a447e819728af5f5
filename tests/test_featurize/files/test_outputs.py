import errno
import os
import stat

import pytest

from featurize import Clip, InputError, StorageError
from featurize.files import outputs
from featurize.files.outputs import Output


@pytest.fixture(params=["attributes", "no attributes"])
def file_system(request, monkeypatch, tmp_path_factory):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path_factory.mktemp("cache")))
    if request.param == "no attributes":
        monkeypatch.setattr(os, "setxattr", unsupported, raising=False)


def test_an_earlier_output_is_replaced_also_after_a_move(file_system, tmp_path):
    Output(tmp_path / "a/out.txt", "captions").write("first")
    (tmp_path / "a").rename(tmp_path / "b")
    Output(tmp_path / "b/out.txt", "captions").write("second")
    assert [path.read_text() for path in (tmp_path / "b").iterdir()] == ["second"]


@pytest.mark.parametrize("history", ["the user's", "edited", "another kind"])
def test_any_other_file_needs_overwrite(history, file_system, tmp_path):
    path = tmp_path / "out.txt"
    if history != "the user's":
        Output(path, "page" if history == "another kind" else "captions").write("a cat")
    if history != "another kind":
        path.write_text("a dog")
    with pytest.raises(InputError, match=r"out\.txt exists.*`overwrite=True`"):
        Output(path, "captions")
    Output(path, "captions", overwrite=True).write("new")
    assert path.read_text() == "new"


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    video = tmp_path / "v.mp4"
    video.write_text("video")
    (tmp_path / "soft").symlink_to(video)
    (tmp_path / "hard").hardlink_to(video)
    for given in (video, tmp_path, Clip("a", audio=video), Clip("a", f"zip://a.mp4::{video}")):
        for name in ("v.mp4", "soft", "hard"):
            with pytest.raises(InputError, match="one of the inputs"):
                Output(tmp_path / name, "captions", inputs=[None, "absent", given], overwrite=True)


def test_an_earlier_output_may_lie_in_an_input_folder_but_not_be_an_input(tmp_path):
    for text in ("first", "second"):
        Output(tmp_path / "m.jsonl", "manifest", inputs=[tmp_path]).write(text)
    with pytest.raises(InputError, match="one of the inputs"):
        Output(tmp_path / "m.jsonl", "manifest", inputs=[tmp_path / "m.jsonl"])


@pytest.mark.parametrize("name", ["", "new/", "file/below/out.txt", "x" * 300, "a\0b"])
def test_a_target_that_cannot_be_written_is_refused_at_once(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"is a folder|Cannot write"):
        Output(f"{tmp_path}/{name}", "captions")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_a_failed_write_leaves_the_earlier_output(tmp_path):
    output = Output(tmp_path / "out.txt", "captions")
    output.write("whole")
    with pytest.raises(StorageError, match=r"out\.txt: No space"), output.draft() as draft:
        draft.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    output = Output(tmp_path / "out.txt", "captions")
    (tmp_path / "out.txt").write_text("the user's")
    with pytest.raises(InputError, match="exists"):
        output.write("ours")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the user's"]


def test_an_empty_file_is_filled_and_stays_private(tmp_path):
    (tmp_path / "temporary").touch(0o600)
    Output(tmp_path / "temporary", "captions").write("text")
    assert stat.S_IMODE((tmp_path / "temporary").stat().st_mode) == 0o600
    assert (tmp_path / "temporary").read_text() == "text"


def test_a_pipe_is_written_to_directly():
    reading, writing = os.pipe()
    Output(f"/dev/fd/{writing}", "captions").write("text")
    assert os.read(reading, 10) == b"text"
    os.close(reading)
    os.close(writing)


def test_several_outputs_look_at_their_inputs_together(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.srt" for number in range(20)]
    inputs = [tmp_path / f"{number}.mp4" for number in range(20)]
    for path in paths + inputs:
        path.write_text("mine")
    looked_at = []
    identity = outputs._identity
    monkeypatch.setattr(outputs, "_identity", lambda path: looked_at.append(path) or identity(path))
    assert len(Output.several(paths, "subtitles", inputs=inputs, overwrite=True)) == 20
    assert looked_at.count(inputs[0]) == 1
    with pytest.raises(InputError, match="one of the inputs"):
        Output.several([*paths, inputs[3]], "subtitles", inputs=inputs, overwrite=True)
