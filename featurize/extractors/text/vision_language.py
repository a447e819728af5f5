"""Answer prompts about frames with an image-text-to-text model."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from featurize.engines.runtime import Runtime
from featurize.extractors.hub import SMOLVLM_FAMILIES, family_of
from featurize.extractors.text.captions import Answer
from featurize.extractors.text.generation import TransformersWriter
from featurize.extractors.text.smolvlm import load_smolvlm
from featurize.files.downloads import Weights


class Writer(Protocol):
    """A loaded model with its tokenizer."""

    has_chat_template: bool
    special_tokens: list[str]
    end_ids: set[int]

    def decode(self, token_ids: list[int]) -> str:
        """The text, without special tokens."""

    def write(
        self,
        clips: np.ndarray,
        prompts: Sequence[str],
        max_tokens: int,
        is_enough: Callable[[list[int]], bool],
        no_repeat_ngram_size: int = 0,
        seconds: Sequence[float] | None = None,
        again: Sequence[int] | None = None,
    ) -> list[list[int]]:
        """The new tokens of each clip, by greedy search.

        Raises MemoryError for a batch that is too large, and FloatingPointError if the network overflows.
        """


class VisionLanguageModel:
    """Answers prompts about frames of `size` by `size` pixels, by greedy search.

    `Prompter` describes `method`. Raises InputError for a model whose weights or processor cannot be loaded.
    """

    def __init__(self, weights: Weights, size: int, runtime: Runtime, method: int = 2) -> None:
        ours = load_smolvlm(weights, size, runtime) if family_of(weights) in SMOLVLM_FAMILIES else None
        self.writer: Writer = ours or TransformersWriter(weights, size, runtime, method)
        self.has_chat_template = self.writer.has_chat_template

    def without_special_tokens(self, text: str) -> str:
        """The text without such tokens as `<image>`, which the processor would take for its own."""
        while found := next((token for token in self.writer.special_tokens if token in text), None):
            text = text.replace(found, " ")
        return text

    def answer(
        self,
        clips: np.ndarray,
        prompts: Sequence[str],
        max_tokens: int,
        is_enough: Callable[[str], bool] | None = None,
        no_repeat_ngram_size: int = 0,
        seconds: Sequence[float] | None = None,
        again: Sequence[int] | None = None,
    ) -> list[Answer]:
        """An answer for each clip's prompt. `clips` is uint8, (clips, frames, size, size, 3), of so many `seconds`.

        An answer also ends as soon as `is_enough` holds for its text. With `no_repeat_ngram_size`, no run of so many
        tokens comes twice. `again` says that these clips stood at those places in the last call without it, so that
        what the model made of their frames may be used again.
        """

        def text_of(token_ids: list[int]) -> str:
            return self.writer.decode(token_ids).strip()

        def has_enough(token_ids: list[int]) -> bool:
            return is_enough is not None and is_enough(text_of(token_ids))

        answers = []
        written = self.writer.write(clips, prompts, max_tokens, has_enough, no_repeat_ngram_size, seconds, again)
        for token_ids in written:
            is_cut = len(token_ids) >= max_tokens and token_ids[-1] not in self.writer.end_ids
            answers.append(Answer(text_of(token_ids), is_cut))
        return answers
