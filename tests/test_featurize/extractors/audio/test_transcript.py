"""The transcript extractor: on a tiny model whose text is scripted, and on the real one."""

import json
import re
import shutil

import numpy as np
import pytest
import scipy.io.wavfile
import transformers
from making import downloaded, extract, run

import featurize
from featurize import Clip, Featurizer, InputError
from featurize.extractors.audio.speech import recognizer
from featurize.extractors.audio.speech.beam_search import Hypothesis
from test_featurize.extractors.audio.speech import speaking
from test_featurize.extractors.audio.speech.speaking import RATE, say, silence, without_speech
from test_featurize.extractors.generating import make

SHORT = "the ferry left the harbor"
LONG = "a woman in a yellow coat stood at the rail and counted the fishing boats"
LETTER_A = 64  # in the tiny model's vocabulary


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return speaking.save_tiny_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def tiny(folder):
    return Featurizer({"words": make("transcript", weights=folder, rows="word", language="no")}, device="cpu")


@pytest.fixture
def script(monkeypatch):
    """Each search gives the next of `script.results`, and notes its prompt and the seconds that it heard."""

    def search(decoder, prompts, special, beams, max_tokens):
        search.prompts += prompts
        search.seconds += [limit / recognizer.TOKENS_PER_SECOND for limit in max_tokens]
        return [search.results.pop(0) for _ in prompts]

    search.prompts = []
    search.seconds = []
    search.results = []
    monkeypatch.setattr(recognizer, "beam_search", search)
    return search


def letters(*offsets):
    return Hypothesis([LETTER_A + offset for offset in offsets], 0.0)


def recording(tmp_path, *parts):
    scipy.io.wavfile.write(tmp_path / "sound.wav", RATE, np.concatenate(parts))
    return tmp_path / "sound.wav"


@pytest.mark.parametrize("kind", ["silence", "noise", "tone"])
def test_whisper_never_hears_sound_without_speech(tmp_path, tiny, script, kind):
    rows = tiny(recording(tmp_path, without_speech(kind, 8)))["words"]
    assert rows.times.shape == (0, 2)
    assert script.prompts == []


def test_an_unlikely_text_is_dropped_for_music_and_kept_for_a_clear_voice(tmp_path, tiny, script):
    script.results = [Hypothesis([LETTER_A], -3.0)] * 2
    assert len(tiny(recording(tmp_path, without_speech("music", 8)))["words"]) == 0
    assert len(tiny(recording(tmp_path, say(SHORT)))["words"]) == 1


def test_a_likely_text_that_repeats_itself_is_dropped_for_music(tmp_path, tiny, script):
    script.results = [letters(*[0] * 35)]
    assert len(tiny(recording(tmp_path, without_speech("music", 5)))["words"]) == 0
    assert script.results == []


def test_samples_that_are_no_numbers_are_not_taken_for_silence(tmp_path, tiny):
    with pytest.raises(featurize.ClipError, match="NaN"):
        tiny(recording(tmp_path, silence(1), silence(1) + np.nan))


@pytest.mark.parametrize(("span_start", "level"), [(None, 1), (20, 1), (None, 0.003)])
def test_a_word_after_a_long_silence_is_timed_from_the_clip_s_start(tmp_path, tiny, script, span_start, level):
    speech = say(SHORT)
    script.results = [letters(0, 1, 2)]
    path = recording(tmp_path, silence(41), speech * np.float32(level), silence(2))
    rows = tiny(Clip("a", str(path), start=span_start))["words"]
    assert rows.values.tolist() == ["abc"]
    ((start, end),) = rows.times + (span_start or 0)
    assert 40.4 < start < end < 41.6 + len(speech) / RATE
    assert script.seconds[0] < len(speech) / RATE + 1.5
    assert script.prompts == [[speaking.START, speaking.NORWEGIAN, speaking.TRANSCRIBE, speaking.NO_TIMESTAMPS]]


@pytest.mark.parametrize("failure", [None, letters(0)], ids=["endless", "skipping"])
def test_a_piece_that_fails_is_heard_again_in_halves(tmp_path, tiny, script, failure):
    script.results = [failure, letters(1), letters(2)]
    path = recording(tmp_path, say(LONG), silence(0.6), say(LONG))
    rows = tiny(path)["words"]
    assert rows.values.tolist() == ["b", "c"]
    assert script.seconds[1:] == pytest.approx([len(say(LONG)) / RATE + 0.5] * 2, abs=0.5)


def test_a_detected_language_is_one_of_the_model_s_and_a_window_without_speech_needs_none(tmp_path, folder, script):
    script.results = [letters(0)]
    detecting = Featurizer({"lines": make("transcript", weights=folder)}, device="cpu")
    assert len(detecting(recording(tmp_path, silence(2)))["lines"]) == 0
    assert len(detecting(recording(tmp_path, silence(31), say(SHORT)))["lines"]) == 1
    assert script.prompts[0][1] in (speaking.ENGLISH, speaking.NORWEGIAN)


def test_a_language_is_checked_before_any_work(tmp_path, folder):
    with pytest.raises(InputError, match=r"Unknown language 'english'.*Choose from: en, no"):
        make("transcript", weights=folder, language="English").recipe()
    (tmp_path / "p.yaml").write_text("features: {speech: {extractor: transcript, language: no}}")
    assert featurize.load_pipeline(tmp_path / "p.yaml")["speech"].language == "no"


def test_a_model_for_english_alone_and_one_without_its_languages(tmp_path, folder):
    copy = shutil.copytree(folder, tmp_path / "copy")
    english = {key: value for key, value in speaking.GENERATION.items() if not key.endswith("_to_id")}
    (copy / "generation_config.json").write_text(json.dumps(english | {"is_multilingual": False}))
    assert make("transcript", weights=copy, language="en").recipe().settings["language"] == "en"
    with pytest.raises(InputError, match="only English"):
        make("transcript", weights=copy, language="no").recipe()
    (copy / "generation_config.json").unlink()
    assert make("transcript", weights=copy, language="no").recipe()
    with pytest.raises(InputError, match="Give it a `language`, or copy"):
        make("transcript", weights=copy).recipe()


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize(
    "settings",
    [
        {"language": "norwegian", "eos_token_id": [speaking.END], "alignment_heads": [[1, 0], [9, 0]]},
        {"forced_decoder_ids": [[1, speaking.NORWEGIAN]], "lang_to_id": None, "suppress_tokens": [-1]},
    ],
)
def test_a_tuned_model_with_odd_settings_writes_its_own_language(tmp_path, folder, script, settings):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "generation_config.json").write_text(json.dumps(settings))
    (copy / "preprocessor_config.json").unlink()  # a processor's own `save_pretrained` writes another file
    transformers.WhisperProcessor.from_pretrained(folder).save_pretrained(copy)
    script.results = [letters(0)]
    rows = Featurizer({"lines": make("transcript", weights=copy)}, device="cpu")(recording(tmp_path, say(SHORT)))
    assert rows["lines"].values.tolist() == ["a"]
    assert script.prompts == [[speaking.START, speaking.NORWEGIAN, speaking.TRANSCRIBE, speaking.NO_TIMESTAMPS]]
    assert make("whisper", weights=copy).load(featurize.Runtime())(silence(30)[None]).shape == (1, 60, 16)


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize(("method", "second", "parts"), [(2, 0.02, 2), (2, 0.3, 1), (1, 0.02, 1)])
def test_a_piece_is_cut_where_its_language_clearly_changes(
    tmp_path, folder, script, monkeypatch, method, second, parts
):
    def guess(self, piece, stretches):
        """The first language has the probability `second` in what follows the pause."""
        firsts = [second if piece.numbers[stretch.start] > 100 else 0.99 for stretch in stretches]
        return np.array([[first, 1 - first] for first in firsts])

    monkeypatch.setattr(recognizer.Recognizer, "_language_probabilities", guess)
    monkeypatch.setattr(recognizer, "MAX_TOKEN_SECONDS", 30)
    script.results = [letters(0), letters(1)]
    featurizer = Featurizer({"words": make("transcript", weights=folder, method=method, rows="word")}, device="cpu")
    rows = featurizer(recording(tmp_path, say(LONG), silence(0.6), say(LONG)))["words"]
    assert rows.values.tolist() == ["a", "b"][:parts]


@pytest.mark.models
@pytest.mark.parametrize("background", ["silence", "music"])
def test_real_words_across_a_join_become_subtitles_on_the_video_s_clock(tmp_path, background):
    downloaded(make("transcript"))
    speech = np.concatenate([silence(33), say(LONG), silence(0.5), say(SHORT), silence(0.3), say(LONG), silence(1)])
    sound = without_speech(background, 50)[: len(speech)] + speech
    featurize.write_manifest([Clip("talk", str(recording(tmp_path, sound)), start=10)], tmp_path / "clips.jsonl")
    extract("--manifest", tmp_path / "clips.jsonl", "--pipeline", "transcript", "--out", tmp_path / "s.zarr")
    rows = featurize.open_store(tmp_path / "s.zarr").read("transcript", "talk")
    heard = " ".join(re.findall(r"\w+", " ".join(rows.values).lower()))
    assert f"the rail and counted the fishing boats {SHORT}" in heard  # the words of the overlap
    assert [heard.count(word) for word in ("woman", "rail", "boats", "ferry", "harbor")] == [2, 2, 2, 1, 1]
    if background == "silence":  # over music, the model mishears "coat stood"
        assert heard == f"{LONG} {SHORT} {LONG}"
    assert [rows.times[0, 0], rows.times[-1, 1]] == pytest.approx([23, len(speech) / RATE - 11], abs=0.5)
    run("featurize", "export", tmp_path / "s.zarr", "--out", tmp_path, "--format", "srt")
    assert re.match(r"1\n00:00:3[23],\d+ --> .*\n\w+ woman", (tmp_path / "transcript/talk.srt").read_text(), re.I)
