"""Batches, absent modalities and dropout."""

import pytest
import torch

from caption.text.vocabulary import START
from caption.training.batches import as_sentences
from caption.training.losses import word_logits
from test_caption.models.names import SCRATCH_MODELS
from test_caption.models.tiny import SENTENCE, build, inputs, logits_by_step


@pytest.mark.parametrize("absent", ["zeros", "mask"])
@pytest.mark.parametrize("name", SCRATCH_MODELS)
def test_a_batch_equals_word_by_word_and_clip_by_clip(name, absent):
    model = build(name, absent=absent)
    captions_by_clip = [[[4], SENTENCE], [[5, 5]], [[6, 4, 4, 5], []]]
    together = word_logits(model, model.encode(inputs()), as_sentences(captions_by_clip, "cpu"))
    alone = []
    for clip, captions in enumerate(captions_by_clip):
        alone += [logits_by_step(model, inputs(slice(clip, clip + 1)), words) for words in captions]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("absent", "heard"), [("zeros", [True, True, True]), ("mask", [True, True, False])])
def test_an_absent_modality_is_zeros_or_masked(absent, heard):
    model = build("attentional-fusion", absent=absent)
    model.prepare.normalizers[1].mean += 5
    assert not model.prepare(inputs()).rows[1].values[2].any()

    memory = model.encode(inputs())
    clip_index = torch.arange(3)
    step = model.step(memory, clip_index, model.initial_state(memory, clip_index), torch.full((3,), START))
    assert (step.attention.modality[:, 1] > 0).tolist() == heard


def test_dropout_leaves_something_to_look_at():
    model = build("attentional-fusion", absent="mask", frame_dropout=0.7, modality_dropout=0.7).train()
    draws = [model.prepare(inputs()) for _ in range(30)]
    for rows, present in draws:
        assert present.any(1).all()
        assert not present[2, 1]
        assert rows[0].mask[:, 0].all()
    assert {int(rows[0].mask[0].sum()) for rows, _ in draws} >= {1, 2}
    assert any(not present[0].all() for _, present in draws)
