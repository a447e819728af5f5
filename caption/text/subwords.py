"""A pretrained language model's subwords, as the vocabulary of a caption model."""

from collections.abc import Iterable, Sequence
from typing import Any

from caption.text.tokens import Tokenizer
from caption.text.vocabulary import SPECIAL_TOKENS, UNKNOWN, Vocabulary

BROKEN_CHARACTER = "\N{REPLACEMENT CHARACTER}"  # what some of a character's bytes decode to


def _may_be_in_a_caption(piece: str) -> bool:
    """Captions are learnt in lower case, on one line, with single spaces."""
    letters = piece.removeprefix(" ")
    return piece == piece.lower() and not any(character.isspace() for character in letters)


class Subwords(Vocabulary):
    """Our special tokens, and then those subwords of `pretrained`, a transformers tokenizer, that a caption can hold.

    `encode` and `decode` take and give whole words, as those of any vocabulary do. `pretrained_ids` has the pretrained
    model's id for each of our indices. Every special token stands for its end of a reply.
    """

    units = "subwords"

    def __init__(self, pretrained: Any, tokenizer: Tokenizer) -> None:
        self.pretrained = pretrained
        self.tokenizer = tokenizer
        control_ids = set(pretrained.added_tokens_decoder)
        ordinary_ids = [own for own in range(len(pretrained)) if own not in control_ids]
        pieces = pretrained.backend_tokenizer.decode_batch([[own] for own in ordinary_ids])
        kept_ids = [own for own, piece in zip(ordinary_ids, pieces) if _may_be_in_a_caption(piece)]
        super().__init__([*SPECIAL_TOKENS, *pretrained.convert_ids_to_tokens(kept_ids)])
        self.pretrained_ids: list[int] = [pretrained.eos_token_id] * len(SPECIAL_TOKENS) + kept_ids
        self._index_of_id = {own: index for index, own in enumerate(kept_ids, len(SPECIAL_TOKENS))}

    def ids_of_text(self, text: str) -> list[int]:
        """The pretrained model's own ids for any text, control tokens included."""
        return list(self.pretrained.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    def encode(self, tokens: Sequence[str]) -> list[int]:
        if not tokens:
            return []
        ids = self.ids_of_text(" " + self.tokenizer.join(tokens))
        return [self._index_of_id.get(own, UNKNOWN) for own in ids]

    def decode(self, indices: Iterable[int]) -> list[str]:
        text = self.pretrained.backend_tokenizer.decode([self.pretrained_ids[index] for index in indices])
        return self.tokenizer.split(text.replace(BROKEN_CHARACTER, ""))
