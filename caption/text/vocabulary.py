"""Words and their indices."""

from collections import Counter
from collections.abc import Iterable, Sequence

PAD = 0
START = 1
END = 2
UNKNOWN = 3
NEVER_WRITTEN = [PAD, START, UNKNOWN]
SPECIAL_TOKENS = ["<PAD>", "<START>", "<END>", "<UNKNOWN>"]  # tokens are lower case, so no word is spelt so


class Vocabulary:
    """`words` starts with the special tokens."""

    units = "words"

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.indices = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        """The words that occur at least `min_count` times, the most frequent first."""
        counts = Counter(word for sentence in sentences for word in sentence)
        frequent = [word for word, count in counts.items() if count >= min_count]
        frequent.sort(key=lambda word: (-counts[word], word))
        return cls([*SPECIAL_TOKENS, *frequent])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Sequence[str]) -> list[int]:
        return [self.indices.get(token, UNKNOWN) for token in tokens]

    def decode(self, indices: Iterable[int]) -> list[str]:
        return [self.words[index] for index in indices]

    def spell(self, tokens: Sequence[str]) -> tuple[str, ...]:
        """A sentence in the vocabulary's own units."""
        return tuple(self.words[index] for index in self.encode(tokens))
