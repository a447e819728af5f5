"""Split sentences of any script into tokens, and join tokens into sentences. Training and scoring share this."""

import enum
import functools
from collections.abc import Iterable, Sequence

import regex

from caption.text import treebank

Tokens = tuple[str, ...]

# A letter of a script that is written without spaces: one where a line may break between any two letters (Chinese,
# Japanese), or only a dictionary knows where (Thai, Lao, Khmer, Burmese). Korean and wide Latin letters have spaces.
_UNSPACED_LETTER = (
    r"[[\p{L}\p{Nl}]&&[\p{lb=ID}\p{lb=CJ}\p{lb=NS}\p{lb=SA}\p{Javanese}\p{Balinese}]--[\p{Latin}\p{Hangul}]]"
)
_MARK = r"[\p{M}\p{Join_Control}]"
_WORD_PART = rf"[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}{_MARK}]*"
# Hyphens, apostrophes and their kin, such as Hebrew's gershayim, between two parts of a word.
_INSIDE_WORD = r"[[\-'\u2010\u2011\u2019\u05be\p{Word_Break=MidLetter}\p{Word_Break=ALetter}]&&\p{P}--[:\uff1a]]"


def _compile(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(pattern, regex.VERSION1)  # which has the set operations && and --


NOT_ENGLISH = _compile(r"[[\p{L}\p{M}\xa1\xbf]--\p{ASCII}]")
INVISIBLE = _compile(r"[\p{Default_Ignorable_Code_Point}--[\p{Join_Control}\N{ZERO WIDTH SPACE}]]")
UNSPACED_CHARACTER = _compile(rf"{_UNSPACED_LETTER}{_MARK}*")
# A whole text without a space that is too long to be one word.
UNSEGMENTED_SENTENCE = _compile(rf"^\s*+(?=\S*+\s*+$).*?(?:{UNSPACED_CHARACTER.pattern}){{4}}")
NEEDLESS_SPACE = _compile(rf"(?<={_UNSPACED_LETTER}{_MARK}*) | (?={_UNSPACED_LETTER})")
WORD = _compile(rf"{_WORD_PART}(?:{_INSIDE_WORD}{_WORD_PART})*")
NON_LATIN_LETTER = _compile(r"[\p{L}--[\p{Latin}\p{Common}]]")
# What the Treebank rules would cut a word at, or drop.
BEYOND_TREEBANK = _compile(rf"{NON_LATIN_LETTER.pattern}|{_UNSPACED_LETTER}|[{_MARK}--[\u0300-\u036f]]")
# Punctuation that the Treebank rules do not know, and would keep as words. They read U+2019 as an apostrophe.
OTHER_PUNCTUATION = _compile(
    r"[\p{P}&&[\p{Terminal_Punctuation}\p{Quotation_Mark}\p{Ps}\p{Pe}\p{Pd}\P{Common}"
    r"\p{ea=W}\p{ea=F}\p{ea=H}\xa1\xb7\xbf]--[\p{ASCII}\u2010\u2011\u2019]]|[\uff5e\p{Join_Control}]"
)


def _treebank_tokens(text: str) -> list[str]:
    return treebank.split(OTHER_PUNCTUATION.sub(" ", text))


@functools.lru_cache(maxsize=1 << 18)
def _split_chunk(chunk: str) -> Tokens:
    """Words of other scripts stay whole. What lies between them follows the Treebank rules."""
    tokens = []
    position = 0
    for word in WORD.finditer(chunk):
        if BEYOND_TREEBANK.search(word[0]):
            tokens += _treebank_tokens(chunk[position : word.start()])
            tokens.append(word[0].lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
            position = word.end()
    return (*tokens, *_treebank_tokens(chunk[position:]))


class Tokenizer(enum.Enum):
    """A way to split sentences. All give COCO's tokens for English. A run records the value of its own."""

    UNICODE = "unicode"  # scripts without spaces are split into characters, each with its marks
    SEGMENTED = "segmented"  # the user has put spaces between the words of such scripts
    TREEBANK = "treebank"  # the English rules for every script, which runs of format 1 were trained with

    @classmethod
    def choose(cls, segmented: bool) -> "Tokenizer":
        """The tokenizer for a new run or a score."""
        return cls.SEGMENTED if segmented else cls.UNICODE

    def split(self, text: str) -> list[str]:
        """The tokens of a sentence: lower case, without punctuation."""
        if self is Tokenizer.TREEBANK or text.isascii() or not NOT_ENGLISH.search(text):
            return treebank.split(text)
        text = INVISIBLE.sub("", text)
        if self is Tokenizer.UNICODE:
            text = UNSPACED_CHARACTER.sub(r" \g<0> ", text)
        return [token for chunk in text.split() for token in _split_chunk(chunk)]

    def split_each(self, texts: Iterable[str]) -> list[list[str]]:
        """The tokens of each sentence."""
        return [self.split(text) for text in texts]

    def join(self, tokens: Sequence[str]) -> str:
        """Text that reads naturally, and that gives the same tokens back."""
        spaced = " ".join(tokens)
        natural = treebank.attach_clitics(spaced)
        if self is Tokenizer.UNICODE:
            natural = NEEDLESS_SPACE.sub("", natural)
        return natural if self.split(natural) == list(tokens) else spaced


def tokenize(text: str, *, segmented: bool = False) -> list[str]:
    """Return the tokens that a sentence is trained on and scored by: lower case, without punctuation.

    English gets the COCO scorer's tokens. Scripts that are written without spaces are split into characters with their
    marks, unless `segmented` says that `text` has spaces between its words already.
    """
    return Tokenizer.choose(segmented).split(text)


def mostly_match(pattern: "regex.Pattern[str]", texts: Iterable[str]) -> bool:
    """Whether the pattern is found in more than half of the texts."""
    found = [pattern.search(text) is not None for text in texts]
    return 2 * sum(found) > len(found)
