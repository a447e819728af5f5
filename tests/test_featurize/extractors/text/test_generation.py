"""Video processors, thinking, quantised weights and overflows, on tiny models."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from pretend_gpu import pretend_gpu

import featurize
from featurize.extractors.text.generation import TransformersWriter
from featurize.extractors.text.processor import Prompter
from featurize.extractors.text.vision_language import VisionLanguageModel
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from test_featurize.engines.networks import pictures
from test_featurize.extractors.generating import make
from test_featurize.extractors.text import tiny

CLIPS = pictures(2, (4, tiny.SIZE, tiny.SIZE, 3))
PROMPTS = ["what", "what colour is the dog"]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return Weights(tiny.save_tiny(tmp_path_factory.mktemp("qwen"), tiny.qwen), "tiny")


def prompt_of(prompter, clip, seconds, monkeypatch):
    """The text that reaches the tokenizer."""
    texts = []
    tokenize = type(prompter.tokenizer).__call__

    def spy(self, text, **options):
        texts.extend(text)
        return tokenize(self, text, **options)

    with monkeypatch.context() as patch:
        patch.setattr(type(prompter.tokenizer), "__call__", spy)
        prompter.inputs(clip[None], ["what"], [seconds])
    return texts[0]


def test_frames_go_as_a_video_with_their_times_and_without_a_thought(qwen, monkeypatch):
    prompter = Prompter(qwen, tiny.SIZE)
    text = prompt_of(prompter, CLIPS[0], 20, monkeypatch)
    assert "<5.0 seconds>" in text and "<15.0 seconds>" in text  # each pair of frames has their mean time
    assert "<image>" not in text and "<think>" not in text
    assert "<image>" in prompt_of(prompter, CLIPS[0, :1], 20, monkeypatch)
    earlier = prompt_of(Prompter(qwen, tiny.SIZE, method=1), CLIPS[0], 20, monkeypatch)
    assert "<video>" not in earlier and earlier.endswith("<think>")


def test_a_thought_that_a_template_always_starts_is_ended(qwen):
    prompter = Prompter(qwen, tiny.SIZE)
    prompter.processor.chat_template = prompter.processor.chat_template.replace("enable_thinking", "true")
    assert prompter.chat_text(1, "what").split()[-2:] == ["<think>", "</think>"]


def test_a_batch_of_videos_equals_plain_transformers(qwen):
    model = VisionLanguageModel(qwen, tiny.SIZE, featurize.Runtime(engine="torch"))
    answers = model.answer(CLIPS, PROMPTS, 6, seconds=[8, 8])
    processor = transformers.AutoProcessor.from_pretrained(qwen.path)
    plain = transformers.AutoModelForImageTextToText.from_pretrained(qwen.path)
    for frames, prompt, answer in zip(CLIPS, PROMPTS, answers):
        text = f"<s>user <fake_token_around_image><video><global-img>{prompt} assistant"
        times = {"total_num_frames": 8, "fps": 1, "frames_indices": [1, 3, 5, 7]}
        options = {"do_sample_frames": False, "add_special_tokens": False, "return_tensors": "pt"}
        inputs = processor(text=text, videos=[frames], video_metadata=[times], **options)
        (ids,) = plain.generate(**inputs, do_sample=False, max_new_tokens=6)
        assert answer.text == processor.decode(ids[-6:], skip_special_tokens=True)


@pytest.mark.parametrize("family", [tiny.video_llava, tiny.instructblip_video])
def test_a_video_model_without_a_chat_template_sees_more_than_the_middle_frame(tmp_path, family):
    weights = Weights(tiny.save_tiny(tmp_path, family), "tiny")
    model = VisionLanguageModel(weights, tiny.SIZE, featurize.Runtime(engine="torch"))
    clips = CLIPS.repeat(2, axis=1)
    clips[1, 4] = clips[0, 4]
    one, other = model.answer(clips, ["", ""], 8)
    assert one.text != other.text
    assert model.answer(clips[1:], [""], 8) == [other]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"quant_method": "awq", "bits": 4}, "pip install"), ({"quant_method": "mine"}, "does not know the method mine")],
)
def test_a_quantised_model_is_refused_before_its_download(server, settings, advice):
    config = {"model_type": "siglip", "quantization_config": settings}
    server.files = {"config.json": json.dumps(config).encode(), "model.safetensors": b"integers"}
    with pytest.raises(featurize.InputError, match=f"is quantised.*{advice}"):
        make("hf-image", model="some/model").recipe()
    assert server.downloads_of("model.safetensors") == 0


def scale_output_layer(folder, factor):
    path = folder / "model.safetensors"
    state = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    (name,) = [name for name in state if name.endswith("lm_head.weight")]
    state[name] *= factor
    safetensors.torch.save_file(state, path, {"format": "pt"})
    return from_hub(str(folder))


@pytest.mark.parametrize("family", [tiny.smolvlm, tiny.llava])
def test_an_overflow_is_never_a_caption(tmp_path, family):
    weights = scale_output_layer(tiny.save_tiny(tmp_path, family), 2**15)  # the logits pass float16's largest value
    with pretend_gpu(has_bfloat16=False):
        model = VisionLanguageModel(weights, tiny.SIZE, featurize.Runtime("cuda", "fast"))
        network = (getattr(model.writer, "language", None) or model.writer.engine).module
        assert max(network.parameters(), key=torch.numel).dtype == torch.float16
        assert all(answer.text for answer in model.answer(CLIPS, PROMPTS, 3))
        assert max(network.parameters(), key=torch.numel).dtype == torch.float32
    broken = VisionLanguageModel(scale_output_layer(tmp_path, torch.nan), tiny.SIZE, featurize.Runtime(engine="torch"))
    with pytest.raises(FloatingPointError):
        broken.answer(CLIPS, PROMPTS, 3)


def test_a_step_that_transformers_takes_back_on_apples_gpu_lets_no_prompt_into_the_answer(tmp_path):
    weights = Weights(tiny.save_tiny(tmp_path, tiny.llava), "tiny")

    def two_tokens(device):
        writer = TransformersWriter(weights, tiny.SIZE, featurize.Runtime(device, engine="torch"))
        return writer.write(CLIPS, PROMPTS, 9, is_enough=lambda ids: len(ids) >= 2)

    expected = two_tokens("cpu")
    with pretend_gpu("mps"):
        assert two_tokens("mps") == expected
