"""Searching transcripts and descriptions."""
# ruff: noqa: RUF001

import json

import pytest
from making import run

import featurize
from test_featurize.retrieval.planting import ids, put

LINES = {
    "pets": ["Welcome back.", "The dogs were running", "across the café's garden."],
    "far": ["A dog.", *["Silence."] * 20, "The garden."],
    "play": ["To be, or not to be"],
    "cat": ["我的猫在睡觉", "It is on the sofa"],
    "mute": [],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    location = put(tmp_path_factory.mktemp("words") / "s", "transcript", LINES, seconds=2)
    return put(location, "shots", {"pets": ["start", "cut"]}, featurize.Recipe("shots", 1, {}))


@pytest.mark.parametrize(
    ("query", "found", "start"),
    [
        ("DOG runs", ["pets", "far"], 2),
        ("cafe", ["pets"], 4),
        ("the dog in the garden", ["pets", "far"], 2),  # the words are near each other
        ("to be", ["play"], 0),
        ("睡觉", ["cat"], 0),
        ('sofa" OR * NEAR(', ["cat", "play"], 2),
    ],
)
def test_words_are_found_with_their_moment(store, own_cache, query, found, start):
    hits = featurize.search(store, query)
    assert ids(hits) == found[: len(hits)] and hits[0].start == start
    assert hits[0].text == LINES[found[0]][start // 2]


@pytest.mark.parametrize("query", ["giraffe", "the giraffe", "?!", "cut", "\udce9"])
def test_absent_words_find_nothing(store, own_cache, query):
    assert featurize.search(store, query) == []


# Each line, with other forms of its words.
LANGUAGES = {
    "english": ("Many of the cards are on the cart, and we care.", ["card", "caring"]),
    "german": ("Die Kinder spielen in den Häusern an der Straße.", ["Haus", "kind", "strasse"]),
    "spanish": ("Los perros corrían por las montañas.", ["perro", "montana", "correr"]),
    "french": ("L'œuvre des élèves était prête.", ["oeuvre", "eleve"]),
    "finnish": ("Talossa asuu kissoja.", ["talo"]),
    "turkish": ("İSTANBUL'da çok ılık günler var.", ["istanbul", "ilik", "gün"]),
    "polish": ("Mieszkam w Łodzi i czytam książki.", ["lodzi", "książka"]),
    "vietnamese": ("Tôi đến Đà Nẵng hôm nay.", ["da nang"]),
    "russian": ("Ёжики учатся в школе.", ["школа", "ежик"]),
    "serbian": ("Ми живимо у Београду.", ["beograd"]),
    "greek": ("Οι δρόμοι της Αθήνας", ["ΑΘΗΝΑ", "δρομος"]),
    "arabic": ("ذهب الأَوْلاد إلى المدرسة والكتاب", ["مدرسة", "اولاد", "كتاب"]),
    "hebrew": ("הילדים נמצאים בַּבַּיִת", ["בית", "ילדים"]),
    "hindi": ("लड़के किताबें पढ़ रहे हैं", ["किताब", "लडका"]),
    "bengali": ("আমরা ঢাকায় থাকি", ["ঢাকা"]),
    "georgian": ("ბავშვები სკოლაში არიან", ["სკოლა"]),
    "korean": ("도서관에서 책을 읽어요", ["도서관", "책"]),
    "japanese": ("公園でコーヒーを飲みました", ["ｺｰﾋｰ", "こーひー"]),
    "chinese": ("这个国家的历史很长", ["歷史", "國家"]),
    "thai": ("วันนี้ไปโรงเรียนกับเพื่อน", ["โรงเรียน"]),
}


def test_other_forms_of_a_word_are_found_in_each_language(tmp_path, own_cache):
    store = put(tmp_path / "s", "transcript", {name: [line] for name, (line, _) in LANGUAGES.items()})
    searcher = featurize.Searcher(store)
    wanted = {query: [name] for name, (_, queries) in LANGUAGES.items() for query in queries}
    assert {query: ids(searcher.search(query, 1)) for query in wanted} == wanted
    for other_word in ("car", "man", "कातिब"):  # what another language's stemmer, or the loss of vowels, would join
        assert searcher.search(other_word) == []


def test_labels_are_searched_when_named(store, own_cache):
    assert ids(featurize.search(store, "cut", features="shots")) == ["pets"]


def test_clips_that_lack_the_feature_are_named(store, own_cache):
    assert "for 4 of 5 clips" in run("featurize", "search", store, "cut", "--feature", "shots").stderr
    assert "Warning" not in run("featurize", "search", store, "dog").stderr  # a clip without speech lacks nothing


def test_a_file_in_place_of_the_text_is_pointed_out(store, own_cache):
    assert "put --like or --queries before it" in run("featurize", "search", store, __file__).stderr


def test_the_command(store, own_cache, tmp_path):
    expected = {"id": "pets", "score": 4.5, "start": 0.0, "end": 2.0, "text": "Welcome back."}
    reason = {"kind": "words", "feature": "transcript"} | {key: expected[key] for key in expected if key != "id"}
    expected |= {"video": None, "end": 1.0, "video_start": 0.0, "video_end": 1.0, "why": [reason]}  # the first shot
    assert json.loads(run("featurize", "search", store, "welcome", "back", "--json").stdout) == [expected]
    assert "0:01.0" in run("featurize", "search", store, "welcome").stdout
    queries = tmp_path / "queries.txt"
    queries.write_bytes(b"\xef\xbb\xbfwelcome back\r\n\r\ngiraffe\r\nwelcome back")
    printed = run("featurize", "search", store, "--queries", queries, "--json").stdout
    assert json.loads(printed) == [[expected], [], [expected]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give one of"),
        (["dog", "--like", "x.jpg"], "Give one of"),
        ([" "], "query is empty"),
        (["x" * 10_001], "up to 10,000"),
        (["dog", "--feature", "transcrip"], "Did you mean 'transcript'"),
        (["dog", "--text-model", "transcript=a/b"], "not vectors"),
        (["--queries", "absent.txt"], "Cannot read absent.txt"),
        (["--like", "pets"], "no picture feature"),
    ],
)
def test_bad_input(store, own_cache, arguments, message):
    assert message in run("featurize", "search", store, *arguments, status=2).stderr
