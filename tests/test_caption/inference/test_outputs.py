"""JSON, CSV and subtitles."""

import csv
import dataclasses
import io
import json

import pytest

import caption
from caption import Caption
from caption.cli.writing import Destination
from caption.inference.outputs import to_csv
from caption.scoring.predictions import read_predictions
from featurize import Clip, InputError

CUE = Caption("a", "a <b>dog", start=0, end=1)


def test_subtitles():
    late = Caption("a", "a dog", start=3599.9996, end=3601.25)
    assert caption.to_subtitles([late]) == "1\n01:00:00,000 --> 01:00:01,250\na dog\n\n"
    assert caption.to_subtitles([CUE], "vtt") == "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\na &lt;b&gt;dog\n\n"


@pytest.mark.parametrize(
    ("captions", "format", "message"),
    [
        ([CUE], "webvtt", "Did you mean 'vtt'"),
        ([Caption("a", "a dog")], "srt", "timed captions"),
        ([CUE, dataclasses.replace(CUE, id="b")], "srt", "are of a, b"),
        ([CUE, CUE], "srt", "two videos called a"),
    ],
)
def test_subtitles_are_of_one_timed_video(captions, format, message):
    with pytest.raises(InputError, match=message):
        caption.to_subtitles(captions, format)


def test_subtitle_files_neither_collide_nor_leave_their_folder(tmp_path):
    ids = ["mon/clip", "tue/clip", "Mon/Clip", "/data/x.mp4", "../up", ".."]
    folder = Destination(str(tmp_path), "srt", list(map(Clip, ids)), several=True, other_inputs=[], overwrite=False)
    folder.write([dataclasses.replace(CUE, id=own) for own in ids])
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.srt")}
    assert files == {"mon/clip.srt", "tue/clip.srt", "Mon/Clip-2.srt", "data/x.mp4.srt", "up.srt", "video.srt"}


def test_json_keeps_every_script_legible():
    assert "一个球" in caption.to_json([Caption("a", "一个球")])
    assert json.loads(caption.to_json([Caption("\udce9\x85", "a")]).encode())[0]["image_id"] == "\udce9\x85"


def test_csv_cells_stay_text_and_are_read_back_whole(tmp_path):
    texts = {"-Xy_1": "=1+1", "'=quoted": 'a "dog", running', "@c": "'tis 一个球"}
    table = to_csv([Caption(clip_id, text) for clip_id, text in texts.items()])
    assert not [cell for row in csv.reader(io.StringIO(table)) for cell in row if cell[0] in "=+-@"]
    (tmp_path / "captions.csv").write_text(table, encoding="utf-8")
    assert read_predictions(tmp_path / "captions.csv") == texts


def test_csv_has_times_and_alternatives():
    timed = Caption("a", "a dog", (("a dog", -0.5), ("a cat", -1.0)), 0, 1.5)
    assert to_csv([timed, Caption("b", "", error="unreadable")], n_best=2).splitlines() == [
        "id,caption,start,end,caption_1,score_1,caption_2,score_2",
        "a,a dog,0,1.5,a dog,-0.5,a cat,-1.0",
    ]


@pytest.mark.parametrize("text", ["a\r=1+1", "a\r", "\r@b", "a\r\nb", "a\nb"])
def test_a_line_break_stays_in_its_cell(text):
    table = to_csv([Caption(text, text)])
    _, row = csv.reader(io.StringIO(table, newline=""))
    assert [cell.removeprefix("'") for cell in row] == [text, text]
