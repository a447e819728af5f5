"""SRT and WebVTT files as captioned spans."""

import pytest

from featurize import InputError, find_clips

from ..writing import captions_of, write

CLEAN = {"cat_1_3.5": ["a cat & a dog wait"], "cat_64_66": ["42"]}
SRT = "1\n00:00:01,000 --> 00:00:03,500\na cat & a dog\nwait\n\n2\n00:01:04,000 --> 00:01:06,000\n42\n"
FILES = {
    "cat.srt": SRT,
    "cat.SRT": "\ufeff" + SRT.replace("\n", "\r\n"),
    "cat.en.srt": SRT.replace("\n\n", "\n").replace("a cat", "{\\an8}<i>a cat</i>").replace(",", "."),
    "cat.vtt": "WEBVTT - a title\n\nSTYLE\n::cue { color: red }\n\nfirst\n00:01.000 --> 00:03.500 align:start\n"
    "<v Ann>a cat &amp; <00:00:02.000><c>a dog</c>\nwait\n\nNOTE check this\nlater\n\nsecond\n"
    "01:04.000 --> 01:06.000\n42\n\n01:07.000 --> 01:08.000\n\n",
}


@pytest.mark.parametrize("name", FILES)
def test_each_cue_is_a_clip(videos, name):
    file = write(videos / name, FILES[name])
    assert captions_of(find_clips(videos, annotations=file)) == CLEAN | {"dog": []}


def test_subtitles_are_read_only_when_named(videos):
    write(videos / "cat.srt", SRT)
    assert captions_of(find_clips(videos)) == {"cat": [], "dog": []}
    assert captions_of(find_clips(videos, annotations=videos)) == CLEAN | {"dog": []}


def test_one_file_goes_with_one_video_whatever_its_name(videos):
    file = write(videos / "english.srt", SRT)
    assert captions_of(find_clips(videos / "cat.mp4", annotations=file)) == CLEAN
    with pytest.raises(InputError, match="names none of the videos"):
        find_clips(videos, annotations=file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SRT.replace("04,000 -->", "04,000 ->"), "line 7"),
        (SRT.replace("01:04", "01:74"), "line 7"),
        ("Hi", "no subtitles"),
    ],
    ids=["arrow", "time", "no cue"],
)
def test_a_broken_cue_is_not_taken_for_text(videos, text, message):
    with pytest.raises(InputError, match=message):
        find_clips(videos, annotations=write(videos / "cat.srt", text))
