"""The table of a store's clips and shots, and conditions over it."""

import http.server
import threading

import pytest
from scored import scored_store

from featurize.columns import Column, Defect
from featurize.errors import InputError
from featurize.store.decisions import Shot
from featurize.table.clip_table import ClipTable, clips_where
from featurize.table.conditions import matching

LOUDNESS = [Column("loudness", defect=Defect("silent", below=0.5)), Column("peak", quantile=1)]


@pytest.fixture
def store(tmp_path):
    return scored_store(
        tmp_path / "set.zarr",
        shots={"film": [0, 3, 3.5, 6], "talk": [0, 2]},
        scores={"sound": (LOUDNESS, {"film": [0.1, 0.3, 0.2, 9, 7, 8], "talk": [4, 5]})},
        starts={"talk": 10},
    )


def test_a_shot_has_the_scores_of_its_own_rows(store):
    table = ClipTable(store, "shot")
    found = [
        (row["id"], row["start"], row["duration"], row["loudness"], row["peak"]) for row in table.records(table.rows)
    ]
    assert found == [
        ("film_0_3", 0, 3, 0.2, 0.3),
        ("film_3_3.5", 3, 0.5, 9, 9),
        ("film_3.5_6", 3.5, 2.5, 7, 8),
        ("talk_10_12", 10, 2, 4, 5),
    ]
    assert table.order("peak", descending=True).tolist() == [1, 2, 3, 0]


def test_a_whole_clip_ends_where_its_rows_do(store):
    table = ClipTable(store)
    assert table.values("end", table.rows) == [6, 12]
    assert [clip.id for clip in clips_where(store, "end > 10 and PEAK = 5")] == ["talk"]


def test_only_the_rows_of_a_page_are_read(store, monkeypatch):
    read = []
    monkeypatch.setattr(
        store, "read_if_present", lambda *key, real=store.read_if_present: read.append(key) or real(*key)
    )
    table = ClipTable(store, "shot")
    assert len(table.where("duration > 1")) == 3
    table.records(table.rows[:2])
    assert read == [("sound", "film")]


def test_a_name_that_two_features_declare_gets_theirs_in_front(tmp_path):
    columns = [Column("level"), Column("start")]
    scores = {"left-ear": (columns, {"a": [1]}), "right": (columns[:1], {})}
    table = ClipTable(scored_store(tmp_path / "set.zarr", shots={"a": [0, 1]}, scores=scores))
    (record,) = table.records(table.rows)
    assert (record["left_ear_level"], record["left_ear_start"], record["right_level"]) == (1, 1, None)


def test_a_condition_follows_decisions_that_are_made_later(store):
    shots = ClipTable(store, "shot")
    assert len(shots.where("decision is null")) == 4
    shots.decisions.add("film", "verdict", "drop", Shot(3, 3.5), 6)
    shots.decisions.add("talk", "captions", ["a talk"], Shot(10, 12), 2)
    found = shots.where("decision = 'drop' or list_contains(captions, 'a talk')")
    assert [row.clip.id for row in found] == ["film_3_3.5", "talk_10_12"]
    assert shots.order("decision")[0] == 1 and shots.order("captions", descending=True)[0] == 3
    assert shots.meeting("id = 'talk'", stored_ids=True).tolist() == [False, False, False, True]


def test_what_a_person_decided_counts(store):
    store.decisions().add("film", "verdict", "drop", Shot(3, 3.5), 6)
    store.decisions().add("talk", "captions", ["a talk"], Shot(10, 12), 2)
    clips = clips_where(store, per="shot")
    assert [(clip.id, clip.captions) for clip in clips] == [
        ("film_0_3", ()),
        ("film_3.5_6", ()),
        ("talk_10_12", ("a talk",)),
    ]
    assert [row.clip.id for row in ClipTable(store, "shot").where("decision = 'drop'")] == ["film_3_3.5"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("loudnes > 1", "Unknown column 'loudnes'. Did you mean 'loudness'"),
        ('id = "film"', "single quotes"),
        ("loudness >", "syntax error"),
        ("", "Write a SQL condition"),
        ("loudness", "true or false"),
        ("loudness > 'much'", "much"),
        ("true; select 1", "cannot evaluate.*statement"),
    ],
)
def test_a_wrong_condition_is_explained(store, condition, message):
    with pytest.raises(InputError, match=message):
        clips_where(store, condition)


def test_a_condition_reaches_no_file_no_server_and_no_variable(tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(arguments)

    (tmp_path / "ids.csv").write_text("n\n1\n")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        sources = [f"read_csv('{tmp_path}/ids.csv')", f"'{tmp_path}/ids.csv'", f"glob('{tmp_path}/*')"]
        sources += [f"read_text('http://127.0.0.1:{server.server_port}/ids.csv')", '"table"']
        try:
            for source in sources:
                with pytest.raises(InputError):
                    matching({"n": [1]}, f"exists (select * from {source})")
        finally:
            server.shutdown()
    assert requests == []


def test_text_and_missing_values_in_a_condition():
    columns = {"id": ["the end", "caf\udce9", "é"], "end": [1, None, 3]}
    assert matching(columns, "id = 'the end' or id = 'é' and END > 2").tolist() == [0, 2]
    assert matching(columns, """case when "end" is null then true else false end""").tolist() == [1]
