"""The tokens, the prompt and the passes that share it, against plain transformers."""

import numpy as np
import pytest
import torch
import transformers
from pretend_gpu import pretend_gpu

import caption
import featurize
from caption.models.layers.inputs import Rows
from caption.models.layers.shared_prefix import Trie
from caption.runs.run import best_weights, load_run, read_run
from caption.text.vocabulary import END, PAD, START, UNKNOWN
from caption.training.batches import as_sentences
from caption.training.losses import word_logits
from featurize.extractors.vision_tokens import VisionTokens

PICTURE = "<fake_token_around_image><global-img>" + "<image>" * 4 + "<fake_token_around_image>"
SENTENCES = [["a red wall", "a red", "blue it's", "a red wall"], ["a green wall"]]  # for each clip


def stepped_logits(model, memory, sentences):
    state = model.initial_state(memory, sentences.clip_index)
    columns = []
    for words in sentences.previous.T:
        hidden, state, _ = model.step(memory, sentences.clip_index, state, words)
        columns.append(model.logits(hidden))
    return torch.stack(columns, 1)[sentences.mask]


def as_inputs(tokens_by_clip):
    values = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(own).flatten(1) for own in tokens_by_clip], True)
    return [Rows(values, torch.arange(values.shape[1]) < torch.tensor([len(own) for own in tokens_by_clip])[:, None])]


@torch.no_grad()
def test_the_untrained_model_gives_the_logits_of_transformers(tuned, tiny_model):
    random = np.random.default_rng(0)
    frames = [random.integers(0, 256, (count, 32, 32, 3), np.uint8) for count in (1, 3)]
    tower = VisionTokens(weights=str(tiny_model), size=32).load(featurize.Runtime())
    run = read_run(tuned.run)
    subwords = run.vocabulary
    encoded = [[subwords.encode(run.tokenizer.split(text)) for text in texts] for texts in SENTENCES]
    sentences = as_sentences(encoded, "cpu")
    memory = run.model.eval().encode(as_inputs([tower(own) for own in frames]))

    plain = transformers.AutoModelForImageTextToText.from_pretrained(tiny_model)
    expected = []
    for pictures, texts in zip(frames, SENTENCES):
        pixels = torch.from_numpy(pictures).permute(0, 3, 1, 2)[None] / 127.5 - 1
        prompt = f"<|im_start|>User:{PICTURE * len(pictures)}Caption this video.<end_of_utterance>\nAssistant:"
        for text in texts:
            ids = subwords.pretrained(f"{prompt} {text}", return_tensors="pt").input_ids
            logits = plain(input_ids=ids, pixel_values=pixels).logits[0]
            expected.append(logits[len(subwords.pretrained(prompt).input_ids) - 1 :, subwords.pretrained_ids])

    torch.testing.assert_close(word_logits(run.model, memory, sentences), torch.cat(expected), atol=1e-3, rtol=0)
    torch.testing.assert_close(stepped_logits(run.model, memory, sentences), torch.cat(expected), atol=1e-3, rtol=0)


@torch.no_grad()
def test_merged_adapters_and_bfloat16_give_the_same_scores(tuned):
    run = read_run(tuned.run)
    run.model.load_state_dict(best_weights(run))
    inputs = as_inputs([featurize.open_store(tuned.store).read("tokens", "v00").values.copy()])
    sentences = as_sentences([[run.vocabulary.encode(["a", "red", "wall"])]], "cpu")

    def probabilities(model):
        return word_logits(model.eval(), model.encode(inputs), sentences).softmax(1)

    expected = probabilities(run.model)
    torch.testing.assert_close(probabilities(load_run(tuned.run, "cpu").model), expected, atol=1e-4, rtol=0)
    run.model.in_bfloat16 = True  # as on a GPU
    torch.testing.assert_close(probabilities(run.model), expected, atol=0.05, rtol=0)


def test_sentences_that_begin_alike_share_their_nodes():
    sentences = as_sentences([[[5, 6, 7], [5, 6, 8], [5]], [[5]]], "cpu")
    trie = Trie.of(sentences.clip_index, sentences.previous, sentences.mask, 2)
    assert trie.words.tolist() == [START, 5, 6, 7, 8, START, 5]
    assert trie.sees[0, 4].tolist() == [True, True, True, False, True]


@pytest.mark.parametrize("text", ["a man's well-known dog", "小狗在跑", "ein bär läuft", "बच्चे दौड़ते हैं", ""])
def test_any_caption_survives_its_subwords(tuned, text):
    run = read_run(tuned.run)
    tokens = run.tokenizer.split(text)
    indices = run.vocabulary.encode(tokens)
    assert {PAD, START, END, UNKNOWN}.isdisjoint(indices)
    assert run.vocabulary.decode(indices) == tokens


def test_a_caption_cannot_hold_a_control_token(tuned):
    assert END not in read_run(tuned.run).vocabulary.encode(["<end_of_utterance>"])


def test_smaller_frames_give_fewer_tokens(tiny_model):
    extractor = VisionTokens(weights=str(tiny_model), size=16)
    rows = extractor.load(featurize.Runtime())(np.zeros((2, 16, 16, 3), np.uint8))
    assert rows.shape[1:] == extractor.row_type().shape == (1, 32)
    with pytest.raises(featurize.InputError, match="multiple of 16, not 24"):
        VisionTokens(weights=str(tiny_model), size=24).row_type()


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_card_needs_no_compiler_and_writes_the_same_words(tuned, has_bfloat16, monkeypatch):
    preparations = []  # each keeps PyTorch from handing products to Triton
    monkeypatch.setattr("caption.models.base.prepare_process", lambda: preparations.append(None))
    expected = [own.text for own in caption.load(tuned.run, device="cpu").decode(tuned.store)]
    assert not preparations
    with pretend_gpu(has_bfloat16=has_bfloat16):
        assert [own.text for own in caption.load(tuned.run, device="cuda").decode(tuned.store)] == expected
    assert preparations
