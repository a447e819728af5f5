"""What training on the reference captions minimises."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from caption.models.base import Captioner
from caption.training.batches import Batch, Sentences


def word_logits(model: Captioner, memory: object, sentences: Sentences) -> Tensor:
    return model.logits(model.teach(memory, sentences.owner, sentences.previous, sentences.mask)).float()


def variance_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Kim et al.'s equation 8: the variance of the predicted distributions over a sentence's steps."""
    sentence, lengths, predicted = mask.nonzero()[:, 0], mask.sum(1), logits.softmax(1)
    means = predicted.new_zeros(len(mask), predicted.shape[1]).index_add(0, sentence, predicted) / lengths[:, None]
    return ((predicted.square().sum(1) / lengths[sentence]).sum() - means.square().sum()) / len(mask)


def weight_norm(model: Captioner) -> Tensor:
    """R(W) of Kim et al.'s equation 7: the L2 norm of all weight matrices, the word vectors aside."""
    matrices = [p for p in model.parameters() if p.ndim > 1 and p is not model.embedding.weight]
    return torch.stack([matrix.norm() for matrix in matrices]).norm()


def teacher_loss(model: Captioner, batch: Batch) -> Tensor:
    settings, logits = model.settings, word_logits(model, model.encode(batch.inputs), batch.sentences)
    loss = cross_entropy(logits, batch.sentences.targets, label_smoothing=settings.label_smoothing)
    if settings.variance_weight:
        loss = loss + settings.variance_weight * variance_loss(logits, batch.sentences.mask)
    if settings.norm_weight:
        loss = loss + settings.norm_weight * weight_norm(model)
    return loss
