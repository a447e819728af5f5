"""Tables as people, spreadsheets and pandas save them."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featurize import InputError, find_clips, read_references
from featurize.inputs.annotations import table

from ..writing import captions_of, stand_ins, write

CLEAN = {"cat": ["a cat, asleep", "a cat, asleep"], "dog": ['a caf\xe9 "sign"']}
TABLES = {
    "plain": 'video,caption\ncat.mp4,"a cat, asleep"\ncat.mp4,"a cat, asleep"\ndog.mp4,"a caf\xe9 ""sign"""\n',
    "spreadsheet": "\ufeffMy clips;\r\n;\r\n File Name ;CAPTION\r\ncat;a cat, asleep\r\n;\r\n"
    'cat;a cat, asleep \r\ndog;a caf\xe9 "sign"\r\nTotal;',
    "columns": "sep=;\r;video_id;caption 1;caption 2;\r"
    '0;cat;a cat, asleep;a cat, asleep;\r1;dog;a caf\xe9 "sign";NaN;\r',
    "paths": "id\tpath\ttext\n1\tC:\\clips\\cat.MP4\ta cat, asleep\n"
    '2\t./cat.mp4\ta cat, asleep\n3\tdog\ta caf\xe9 "sign"',
    "python lists": ',video,captions\n0,cat,"[\'a cat, asleep\', \'a cat, asleep\']"\n1,dog,"[\'a caf\xe9 ""sign""\']"',
    "numpy lists": "video|caption\ncat|['a cat, asleep' 'a cat, asleep']\ndog|['a cafe\u0301 \"sign\"']",
    "names as the index": '\tdesc\ncat\ta cat, asleep\ncat\ta cat, asleep\ndog\ta caf\xe9 "sign"',
}


@pytest.mark.parametrize("form", TABLES)
def test_every_form_gives_the_same_captions(tmp_path, videos, form):
    file = write(tmp_path / "table.csv", TABLES[form])
    assert captions_of(find_clips(videos, annotations=file)) == CLEAN
    assert read_references(file)["dog"] == CLEAN["dog"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"video,caption\ncat,a cat, asleep", "line 2 has more cells"),
        (b'video,caption\ncat,"a cat\ndog,a dog', "line 2"),
        (b'video,caption\ncat.mp4,"a cat\ndog.mp4,a screen of 24"', "line 2: a quote opens here"),
        (b"video,caption\ncat,caf\xe9", "Save it as UTF-8"),
        ("video,caption\ncat,a".encode("utf-16"), "Save it as UTF-8"),
        (b"cat,a cat", "needs a header"),
        (b"film,caption\ncat,a cat", "film.*'video': 'NAME'"),
        (b"video,caption,Caption\ncat,a,b", "two columns named"),
        (b"video;caption;start\ncat;a;1,500", "could be 1.500 or 1500"),
        (b"video,caption,start\ncat,a,soon", "line 2, start: 'soon' is not a time"),
        (b"video,caption,split\ncat,a,train\ncat,b,test", "'cat' is in two splits"),
        (b"video,caption,split\ncat,a,trian", "line 2.*Did you mean 'train'"),
        (b"video,caption\nother,a", "names none of the videos"),
        (b"video,caption\ncat," + b"a" * 10_001, "over 10,000"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named_with_its_file(videos, content, message):
    write(videos / "captions.csv", content)
    with pytest.raises(InputError, match=message) as caught:
        find_clips(videos)
    assert "captions.csv" in str(caught.value)


@pytest.mark.parametrize("time", ["83.5", "83,5", "1:23.5", "0:01:23.5", "00:01:23,500", "0 days 00:01:23.5", "83.5 s"])
def test_ways_to_write_a_time(videos, time):
    write(videos / "captions.csv", f"video;start\ncat;{time}")
    assert find_clips(videos)[0].start == 83.5


def test_spans_need_no_captions(videos, logged):
    write(videos / "captions.csv", "video,start,end,split\ncat,0,1,nan\ncat,1.5,NaN,\ndog,,,")
    assert [clip.id for clip in find_clips(videos)] == ["cat_0_1", "cat_1.5_end", "dog"]
    assert "WARNING" not in logged.text


@pytest.mark.parametrize(
    ("first", "second"),
    [('"hello, he says', "a dog"), ('"stop" on a sign', "a dog"), ('"hello, he says', 'a screen of 24"')],
)
def test_a_tsv_without_quoting_is_read_as_typed(videos, first, second):
    write(videos / "captions.tsv", f"video\tcaption\ncat\t{first}\ndog\t{second}\n")
    assert captions_of(find_clips(videos)) == {"cat": [first], "dog": [second]}


def test_a_quoted_cell_of_a_tsv_may_have_two_lines(videos):
    write(videos / "captions.tsv", 'video\tcaption\ncat\t"a cat\nsleeps"\n')
    assert find_clips(videos)[0].captions == ("a cat\nsleeps",)


def test_numbers_that_have_lost_their_form_find_their_videos(tmp_path):
    folder = stand_ins(tmp_path, "1001.mp4", "0012.mp4")
    file = write(folder / "captions.csv", "video_id,caption\n1001.0,as a float\n12,without zeros\n")
    assert captions_of(find_clips(folder)) == {"1001": ["as a float"], "0012": ["without zeros"]}
    assert "1001" in read_references(file)


def test_text_in_brackets_is_no_list(videos):
    write(videos / "captions.csv", "video,caption\ncat,[music]\ndog,[]\ndog,\"['a dog', nan]\"")
    assert captions_of(find_clips(videos)) == {"cat": ["[music]"], "dog": ["a dog"]}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text("ab \",;|'\xe9", min_size=1), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(captions, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["video", "caption"], *(["x", cell] for cell in captions)])
    records = table.read_table(text.getvalue(), "t", lambda names: 2 * (names == ["video", "caption"]), "")
    assert [record.fields["caption"] for record in records] == [cell.strip() for cell in captions]
