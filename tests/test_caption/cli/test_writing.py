"""No output of `caption` replaces a file of the user's."""

import shutil

import pytest
from making import run

import caption
from featurize import InputError


@pytest.fixture(params=["describe", "decode", "explain"])
def command(request, filmed):
    """All but the name of the file to write."""
    video = filmed.videos / "v000.mp4"
    return {
        "describe": ["caption", "describe", video, "--model", filmed.run, "--out"],
        "decode": ["caption", "decode", filmed.run, "--video", video, "--out"],
        "explain": ["caption", "explain", filmed.run, "--store", filmed.store, "--clip", "v000", "--html"],
    }[request.param]


def test_only_an_earlier_output_is_replaced_without_overwrite(command, tmp_path):
    out = tmp_path / "out.csv"
    run(*command, out)
    run(*command, out)
    ours = out.read_text()
    out.write_text(ours + "my own line\n")
    assert "--overwrite" in run(*command, out, status=2).stderr
    assert out.read_text().endswith("my own line\n")
    run(*command, out, "--overwrite")
    assert out.read_text() == ours


def test_an_input_is_never_replaced_and_no_work_is_begun(command, filmed, tmp_path, monkeypatch):
    monkeypatch.setattr("caption.inference.describer.load_run", None)
    for out in (filmed.videos / "v000.mp4", filmed.run / "captions.json"):
        assert "one of the inputs" in run(*command, out, "--overwrite", status=2).stderr
    assert "is a folder" in run(*command, tmp_path, status=2).stderr


def test_a_stores_video_counts_as_an_input(filmed):
    command = ["caption", "decode", filmed.run, "--store", filmed.store, "--out", filmed.videos / "v000.mp4"]
    assert "one of the inputs" in run(*command, "--overwrite", status=2).stderr


def test_subtitles_that_a_person_wrote_stop_the_command(filmed, tmp_path):
    (tmp_path / "v001.srt").write_text("By hand.")
    videos = [filmed.videos / "v000.mp4", filmed.videos / "v001.mp4"]
    run("caption", "decode", filmed.run, "--video", *videos, "--every", 1, "--out", tmp_path, status=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"v001.srt": "By hand."}


def test_a_command_that_writes_no_caption_keeps_its_earlier_output(filmed, tmp_path):
    video = shutil.copy(filmed.videos / "v000.mp4", tmp_path / "v.mp4")
    command = ["caption", "decode", filmed.run, "--video", video, "--out", tmp_path / "out.json"]
    run(*command)
    video.write_text("broken")
    run(*command, status=1)
    assert "clip" in (tmp_path / "out.json").read_text()


def test_the_report_names_no_folder_and_replaces_no_file(small, tmp_path):
    explanation = caption.explain(small.run, small.store, limit=1)
    page = tmp_path / "page.html"
    page.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        caption.write_report(explanation, page)
    caption.write_report(explanation, page, overwrite=True)
    assert small.run.parent.name not in page.read_text()


def test_another_programs_run_json_does_not_make_a_folder_ours(small, tmp_path):
    for name in ("run.json", "captions.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is not a run"):
        caption.train(small.store, tmp_path, hidden=8)
    assert (tmp_path / "captions.json").read_text() == "{}"
