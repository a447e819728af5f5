"""The captioner, on tiny models, against plain transformers."""

import json
import shutil

import numpy as np
import pytest
import transformers
from making import downloaded, ffmpeg, items, write_video

import featurize
from featurize.extractors.audio.transcript import Transcript
from featurize.extractors.text import vision_language
from featurize.extractors.text.captioner import PretrainedCaptions
from featurize.extractors.text.captions import DEFAULT_PROMPT, Answer
from featurize.extractors.text.people import PROMPT_WITHOUT_PEOPLE, QUESTION
from featurize.extractors.text.processor import Prompter
from featurize.extractors.text.vision_language import VisionLanguageModel
from featurize.files.hub_models import from_hub
from test_featurize.extractors.generating import tiny_model
from test_featurize.extractors.text.tiny import SIZE, blip, llava, save_tiny, smolvlm, vit_gpt2

CLIPS = np.random.default_rng(0).integers(0, 256, (3, 3, SIZE, SIZE, 3), np.uint8)
PROMPTS = ["what is it", "what colour is the dog on the ball", "what"]
WHOLE_FRAMES = {"do_image_splitting": False, "do_resize": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("smolvlm"), smolvlm)


def captioner(folder, **settings):
    return PretrainedCaptions(weights=str(folder), **{"size": SIZE} | settings)


def load(folder, size=SIZE):
    return VisionLanguageModel(captioner(folder).checkpoint(), size, featurize.Runtime())


def plain_answers(folder, clips, prompts, max_tokens, **image_options):
    """One clip at a time, as the documentation of transformers does it."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    answers = []
    for frames, prompt in zip(clips, prompts):
        content = [*({"type": "image"} for _ in frames), {"type": "text", "text": prompt}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(
            text=text, images=[list(frames)], add_special_tokens=False, return_tensors="pt", **image_options
        )
        (ids,) = model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
        answers.append(processor.decode(ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip())
    return answers


def script(monkeypatch, *rounds):
    """Makes the model give these answers, a list for each call. Returns the calls' prompts and options."""
    calls = []

    def answer(self, clips, prompts, *limit, **options):
        calls.append((list(prompts), options))
        return [Answer(*own) for own in rounds[len(calls) - 1]]

    monkeypatch.setattr(vision_language.VisionLanguageModel, "answer", answer)
    return calls


def test_an_empty_answer_is_a_failure_and_no_caption(folder, tmp_path, monkeypatch):
    script(monkeypatch, [("", False)], [("", False)])
    summary = featurize.extract(write_video(tmp_path / "a.mp4"), tmp_path / "s", {"c": captioner(folder)}, workers=0)
    assert "empty answer" in summary.failures["a"]
    assert not featurize.open_store(tmp_path / "s").has("c", "a")


@pytest.mark.parametrize(("family", "image_options"), [(smolvlm, WHOLE_FRAMES), (llava, {})])
def test_a_padded_batch_equals_plain_transformers(tmp_path, family, image_options):
    model = load(save_tiny(tmp_path, family))
    expected = plain_answers(tmp_path, CLIPS, PROMPTS, 8, **image_options)
    assert model.answer(CLIPS, PROMPTS, 8) == [Answer(text, is_cut=True) for text in expected]
    assert len(set(model.answer(CLIPS, ["what"] * 3, 8))) > 1


@pytest.mark.parametrize("family", [blip, vit_gpt2])
def test_a_model_without_a_chat_template_captions_the_middle_frame(tmp_path, family):
    _, pictures, *_ = family()
    model = transformers.AutoModelForImageTextToText.from_pretrained(save_tiny(tmp_path, family))
    ids = model.generate(**pictures(images=list(CLIPS[:, 1]), return_tensors="pt"), max_new_tokens=6)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path).batch_decode(ids, skip_special_tokens=True)
    assert all(expected)
    assert [answer.text for answer in load(tmp_path).answer(CLIPS, [""] * 3, 6)] == expected


def test_smaller_frames_give_fewer_tokens(folder):
    small = CLIPS[:1, :, :16, :16]
    prompter = Prompter(captioner(folder).checkpoint(), 16)
    assert (prompter.inputs(small, ["what"])["input_ids"] == prompter.processor.image_token_id).sum() == 3
    assert load(folder, size=16).answer(small, ["what"], 2)[0].text
    with pytest.raises(featurize.InputError, match="multiple of 16"):
        load(folder, size=24)


def test_an_answer_stops_when_it_is_enough(folder):
    answers = load(folder).answer(CLIPS, PROMPTS, 20, is_enough=lambda text: len(text.split()) >= 3)
    assert [(len(text.split()), is_cut) for text, is_cut in answers] == [(3, False)] * 3


def test_without_a_prompt_each_text_is_one_whole_sentence(folder, monkeypatch):
    first = [("A dog runs. It", False), ("a cat sits", False), ("A ball and a ball and", True), ("A, a, a", True)]
    calls = script(monkeypatch, first, [("A ball rolls.", False), ("A man waves, and a", True)])
    texts = captioner(folder).load(featurize.Runtime())(CLIPS[[0, 1, 2, 0]])
    assert texts == ["A dog runs.", "A cat sits.", "A ball rolls.", "A man waves."]
    assert calls[1][1]["no_repeat_ngram_size"]


def test_a_person_whom_the_model_denies_seeing_is_written_out(folder, monkeypatch):
    first = ["A man swims.", "A dog runs.", "A woman sings.", "A person cooks."]
    rounds = [first, ["No", "Yes", "No"], ["A fish swims. It", "A chef cooks."]]
    calls = script(monkeypatch, *[[(text, False) for text in texts] for texts in rounds])
    texts = captioner(folder, check_people=True).load(featurize.Runtime())(CLIPS[[0, 1, 2, 0]])
    assert texts == ["A fish swims.", *first[1:]]
    asked = [(prompts, options["again"]) for prompts, options in calls[1:]]
    assert asked == [([QUESTION] * 3, [0, 2, 3]), ([PROMPT_WITHOUT_PEOPLE] * 2, [0, 3])]


def test_a_second_question_reuses_the_frames_and_gets_the_same_answer(folder, monkeypatch):
    model = load(folder)
    expected = model.answer(CLIPS[[2, 1]], PROMPTS[:2], 8)
    model.answer(CLIPS, PROMPTS, 3)
    monkeypatch.setattr(model.writer, "see", None)
    for _ in range(2):
        assert model.answer(CLIPS[[2, 1]], PROMPTS[:2], 8, again=[2, 1]) == expected


def test_a_feature_from_before_the_check_goes_on_without_it(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.extractors.text.captioner.from_hub", lambda *_, **__: from_hub(str(folder)))
    monkeypatch.setattr("featurize.extractors.text.captioner.cached_model", lambda *_: folder)
    assert PretrainedCaptions(size=SIZE).recipe().settings["check_people"] is True
    earlier = PretrainedCaptions(size=SIZE, check_people=False)
    assert earlier.recipe().settings.keys() == {"model", "frames", "size", "resize"}  # as in the first release
    script(monkeypatch, [("A man waves.", False)], [("A man sits.", False)])
    videos = [write_video(tmp_path / f"{seed}.mp4", seed=seed) for seed in range(2)]
    featurize.extract(videos[:1], tmp_path / "s.zarr", {"caption": earlier}, workers=0)
    summary = featurize.extract(videos, tmp_path / "s.zarr", {"caption": PretrainedCaptions(size=SIZE)}, workers=0)
    assert (summary.skipped, summary.done) == (1, 1)


def test_each_shot_may_get_a_text_of_its_own(folder, tmp_path, monkeypatch):
    calls = script(monkeypatch, [("A pattern.", False), ("Bars.", False)])
    inputs = "-f lavfi -i testsrc2=s=64x48:d=1 -f lavfi -i smptebars=s=64x48:d=2 -filter_complex concat"
    rows = featurize.Featurizer({"caption": captioner(folder, per="shots")})(ffmpeg(inputs, tmp_path / "two.mp4"))
    assert list(rows["caption"].values) == ["A pattern.", "Bars."]
    assert calls[0][1]["seconds"] == pytest.approx([1, 2], abs=0.05)


def test_an_answer_is_changed_only_where_it_was_cut(folder, monkeypatch):
    script(monkeypatch, [("Yes", False), ("It is red. It is big. It", True), ("It is", True)])
    texts = captioner(folder, prompt="what").load(featurize.Runtime())(CLIPS)
    assert texts == ["Yes", "It is red. It is big.", "It is..."]


def test_each_clips_own_speech_is_in_its_prompt(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Transcript, "checkpoint", lambda self: None)
    monkeypatch.setattr(Transcript, "load", lambda self, runtime: lambda batch: ["hello<image>there"] * len(batch))
    monkeypatch.setattr(Transcript, "finish_clip", lambda self, rows: rows)
    calls = script(monkeypatch, [("A.", False)] * 2)
    videos = [write_video(tmp_path / "silent.mp4", sound=False), write_video(tmp_path / "speech.mp4")]
    list(featurize.Featurizer({"caption": captioner(folder, transcript="some/whisper")}).each(videos))
    silent, spoken = calls[0][0]
    assert silent == DEFAULT_PROMPT
    assert '"hello there"' in spoken and spoken.endswith(DEFAULT_PROMPT)


def test_blank_frames_are_not_shown_to_the_model(folder, monkeypatch):
    black = np.random.default_rng(0).integers(0, 10, CLIPS[0].shape, np.uint8)
    title = black.copy()
    title[1, 15, 10:20] = 255
    fade = np.stack([black[0], black[0] + 120, black[0] + 240])
    script(monkeypatch, [("A title.", False), ("A dog.", False)])
    texts = captioner(folder).load(featurize.Runtime())(np.stack([black, title, fade, CLIPS[0], black + 240]))
    assert texts == ["A blank black screen.", "A title.", "A blank screen.", "A dog.", "A blank white screen."]


def test_speech_over_a_blank_screen_is_quoted_or_asked_about(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Transcript, "checkpoint", lambda self: None)
    monkeypatch.setattr(Transcript, "load", lambda self, runtime: lambda batch: ["Hello. Goodbye."] * len(batch))
    monkeypatch.setattr(Transcript, "finish_clip", lambda self, rows: rows)
    script(monkeypatch, [("A greeting.", False)])
    video = write_video(tmp_path / "dark.mp4", colour=(0, 0, 0))
    for prompt, expected in ((None, 'A blank black screen, while someone says: "Hello."'), ("what", "A greeting.")):
        featurizer = featurize.Featurizer({"caption": captioner(folder, transcript="some/whisper", prompt=prompt)})
        assert featurizer(video)["caption"].values[0] == expected


def test_what_cannot_be_run_is_named(folder, tmp_path):
    with pytest.raises(featurize.InputError, match="special tokens"):
        captioner(folder, prompt="what is <image>").load(featurize.Runtime())
    tiny_model(tmp_path, "Dinov2")
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(featurize.InputError, match="dinov2, for which transformers has no image-text-to-text class"):
        captioner(tmp_path).load(featurize.Runtime())


def test_code_that_comes_with_a_model_is_not_run(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    (copy / "custom_generate").mkdir()
    (copy / "custom_generate" / "generate.py").write_text(code)
    (copy / "own.py").write_text(code)
    classes = ["AutoConfig", "AutoModelForImageTextToText", "AutoProcessor", "AutoImageProcessor"]
    for path in (copy / "config.json", copy / "processor_config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": dict.fromkeys(classes, "own.Own")}))
    assert load(copy).answer(CLIPS, PROMPTS, 4) == load(folder).answer(CLIPS, PROMPTS, 4)
    assert not (tmp_path / "ran").exists()


@pytest.mark.models
def test_the_default_model_equals_plain_transformers(data):
    extractor = PretrainedCaptions(prompt=DEFAULT_PROMPT, frames=2, size=512)
    path = downloaded(extractor)
    videos = [data / "msrvtt800" / "videos" / f"{name}.mp4" for name in ("video9416", "video9338")]
    clips = np.concatenate([items(video, extractor.needs())[0] for video in videos])
    expected = plain_answers(path, clips, [DEFAULT_PROMPT] * 2, 256, **WHOLE_FRAMES)
    assert extractor.load(featurize.Runtime())(clips) == expected
    assert "horse" in expected[0]
