"""Which column is taken for what, and what is said of the others."""

import pytest
from making import run

from featurize import InputError, find_clips, read_manifest, read_references

from ..writing import captions_of, splits_of, stand_ins, write, write_lines


def read_table(videos, rows, **options):
    lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)]
    return find_clips(videos, annotations=write(videos.parent / "table.csv", "\n".join(lines)), **options)


def read_json(videos, rows, **options):
    return find_clips(videos, annotations=write(videos.parent / "list.json", rows), **options)


def read_as_manifest(videos, rows, **options):
    return find_clips(manifest=write_lines(videos / "clips.jsonl", *rows), **options)


EVERY_READER = pytest.mark.parametrize("read", [read_table, read_json, read_as_manifest])


@EVERY_READER
@pytest.mark.parametrize("key", ["Caption", "sentence", "text", "cap", "desc", "prompt", "caption_en", "summary"])
def test_usual_names_for_a_caption(videos, read, key):
    assert read(videos, [{"File Name": "cat.mp4", key: "a cat sleeps"}])[0].captions == ("a cat sleeps",)


@pytest.mark.parametrize("read", [read_table, read_json])
@pytest.mark.parametrize("text", ["a cat sleeps", "\u4e00\u53ea\u732b\u5728\u7761\u89c9"])
def test_sentences_under_an_unknown_name_are_refused_until_the_user_chooses(videos, read, text):
    rows = [{"video": "cat.mp4", "blurb": text}]
    with pytest.raises(InputError, match="'caption': 'blurb'"):
        read(videos, rows)
    assert read(videos, rows, columns={"caption": "blurb"})[0].captions == (text,)
    assert read(videos, rows, columns={"caption": None})[0].captions == ()


@EVERY_READER
@pytest.mark.parametrize(("key", "text"), [("captoin", "cat"), ("note", "filmed on a monday")])
def test_other_text_gets_a_warning(videos, read, logged, key, text):
    read(videos, [{"video": "cat.mp4", "split": "test", key: text}])
    assert f"no `caption` column. If the captions are under {key}" in logged.text


@EVERY_READER
def test_the_user_can_name_every_column(videos, read):
    rows = [{"film": "cat.mp4", "en": "a cat", "de": "eine Katze", "fold": "dev", "t": "2", "secs": "3", "text": "no"}]
    columns = {"video": "film", "caption": ["en", "de"], "split": "fold", "start": "t", "duration": "secs"}
    clip = read(videos, rows, columns=columns)[0]
    assert (clip.id, clip.split, clip.captions) == ("cat_2_5", "val", ("a cat", "eine Katze"))


@EVERY_READER
def test_times_that_are_not_read_get_a_warning(videos, read, logged):
    read(videos, [{"video": "cat.mp4", "caption": "a cat", "start_frame": "3", "end_frame": "90"}])
    assert "no span is taken from start_frame, end_frame" in logged.text


@EVERY_READER
def test_a_choice_that_does_not_fit(videos, read):
    rows = [{"video": "cat.mp4", "caption": "a cat"}]
    with pytest.raises(InputError, match=r"no column 'desc'.*It has: video, caption"):
        read(videos, rows, columns={"caption": "desc"})
    with pytest.raises(InputError, match="ROLE=NAME"):
        read(videos, rows, columns={"desc": "caption"})


@pytest.mark.parametrize("read", [read_table, read_json])
def test_a_file_of_captions_that_would_give_nothing_is_refused(videos, read):
    with pytest.raises(InputError, match="'caption': 'title'"):
        read(videos, [{"video": "cat.mp4", "title": "Cats"}])


@EVERY_READER
def test_splits_that_are_not_read_get_a_warning(videos, read, logged):
    read(videos, [{"video": "cat.mp4", "caption": "a cat", "partition": "test"}])
    assert "'split': 'partition'" in logged.text


@pytest.mark.parametrize(
    ("nested", "name"),
    [({"meta": {"says": "a cat sleeps"}}, "meta.says"), ({"turns": [{"value": "a cat sleeps"}]}, "value")],
)
def test_the_advice_for_nested_text_works(videos, nested, name):
    rows = [{"video": "cat.mp4", **nested}]
    with pytest.raises(InputError, match=f"'caption': '{name}'"):
        read_json(videos, rows)
    assert read_json(videos, rows, columns={"caption": name})[0].captions == ("a cat sleeps",)


def test_a_manifest_may_have_sentences_under_keys_of_its_own(videos, logged):
    rows = [{"video": "cat.mp4", "why": "filmed on a monday", "raw": True, "txt": "notes/cat.txt", "text": 3}]
    assert read_as_manifest(videos, rows)[0].captions == ()
    assert "'caption': 'why'" in logged.text
    assert read_as_manifest(videos, rows, columns={"caption": "why"})[0].captions == ("filmed on a monday",)


def test_sentences_under_name_beside_a_video_are_noticed(videos):
    with pytest.raises(InputError, match="'caption': 'name'"):
        read_table(videos, [{"video": "cat.mp4", "name": "a cat sleeps"}])


@pytest.mark.parametrize("cell", ["[1. 2.5]", '"[np.float64(1.0), np.float64(2.5)]"', "0:01 - 0:02.5"])
def test_spans_as_numpy_and_people_write_them(videos, cell):
    clip = read_table(videos, [{"video": "cat.mp4", "caption": "a cat", "segment": cell}])[0]
    assert (clip.start, clip.end) == (1, 2.5)


def test_a_span_that_is_not_understood_gets_a_warning(videos, logged):
    read_table(videos, [{"video": "cat.mp4", "caption": "a cat", "segment": "1 until 2"}])
    assert "no span is taken from '1 until 2' under segment" in logged.text


@pytest.mark.parametrize("cell", ["[np.str_('one'), np.str_('two')]", "{'one', 'two'}"])
def test_numpy_strings_and_sets_in_a_cell(videos, cell):
    assert read_table(videos, [{"video": "cat.mp4", "caption": f'"{cell}"'}])[0].captions == ("one", "two")


def test_objects_in_a_cell_are_no_caption(videos):
    with pytest.raises(InputError, match="list of objects"):
        read_table(videos, [{"video": "cat.mp4", "caption": "[{'text': 'a cat'}]"}])


@pytest.mark.parametrize(
    "content",
    [
        {"train": ["dog"], "test": ["cat"], "captions": {"cat": ["a cat"], "dog": ["a dog"]}},
        {"splits": {"train": {"dog": "a dog"}, "test": {"cat": "a cat"}}},
        {"train": [["dog.mp4", "a dog"]], "test": [["cat.mp4", ["a cat"]]]},
        {
            "videos": [{"id": "cat", "split": "test"}, {"id": "dog", "split": "train"}],
            "captions": [{"video_id": "cat", "text": "a cat"}, {"video_id": "dog", "text": "a dog"}],
        },
    ],
)
def test_captions_that_stand_apart_from_their_splits(videos, content):
    clips = read_json(videos, content)
    assert captions_of(clips) == {"cat": ["a cat"], "dog": ["a dog"]}
    assert splits_of(clips) == {"cat": "test", "dog": "train"}


def test_a_part_of_a_json_file_that_is_not_read_gets_a_warning(videos, logged):
    read_json(videos, {"train": ["dog"], "test": ["cat"], "blurbs": {"cat": "a cat sleeps"}})
    assert "under blurbs is not read" in logged.text


def test_one_line_with_another_key_is_noticed(videos):
    with pytest.raises(InputError, match="blurb"):
        read_json(videos, [{"video": "cat", "caption": "a cat"}, {"video": "dog", "blurb": "a dog runs off"}])


def test_the_option_and_references(tmp_path, videos):
    file = write(tmp_path / "table.csv", "film,blurb\ncat,a cat sleeps\n")
    columns = ["--column", "video=film", "--column", "caption=blurb"]
    run("featurize", "manifest", videos, "--captions", file, *columns, "--out", tmp_path / "clips.jsonl")
    assert read_manifest(tmp_path / "clips.jsonl")[0].captions == ("a cat sleeps",)
    assert read_references(file, columns={"video": "film", "caption": "blurb"}) == {"cat": ["a cat sleeps"]}


def test_charades(tmp_path, videos):
    header = "id,subject,scene,script,objects,descriptions,length\n"
    file = write(tmp_path / "Charades_v1_test.csv", header + "cat,S1,Hall,A person acts it out.,cup,One.;Two.,6\n")
    clips = find_clips(videos, annotations=file, split="test")
    assert captions_of(clips) == {"cat": ["One.", "Two."]}


def test_webvid(tmp_path):
    videos = stand_ins(tmp_path / "videos", "01_50/1001.mp4")
    file = write(tmp_path / "results_2M_val.csv", "videoid,name,page_idx,page_dir,duration\n1001,Waves,3,01_50,6\n")
    clips = find_clips(videos, annotations=file)
    assert captions_of(clips) == {"01_50/1001": ["Waves"]}
    assert splits_of(clips) == {"01_50/1001": "val"}


def test_the_times_of_an_msrvtt_list_are_no_span(videos):
    rows = [{"video_id": "cat", "caption": "a cat", "category": 3, "start time": 137.5, "end time": 149}]
    assert read_json(videos, rows)[0].span().start is None
