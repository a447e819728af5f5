"""Split a text into words as a search compares them, in any language that Whisper writes.

A word is folded, so that case, accents and the choice of script do not matter. It also stands for its stem, which
depends on the language. That is not recorded, so a line's small words tell it, and a query is tried in every language.
"""

import functools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import anyascii
import opencc
import regex
import Stemmer
import stopwordsiso

VERSION = f"2-{Stemmer.version()}-{opencc.__version__}"  # of all that decides on a line's tokens
# Scripts without spaces, and Korean, which joins particles to its nouns. Each of their characters is a token.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
RUN = regex.compile(rf"(?V1)(?P<unspaced>(?:{UNSPACED}\p{{M}}*)+)|[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]+")
# In other scripts, a mark is a vowel that nobody leaves out.
ACCENT = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Hebrew}\p{Arabic}]\p{M}*)\p{M}|[\N{DEVANAGARI SIGN NUKTA}ـ]"
)
SAME_LETTERS = {code: code - 0x60 for code in range(0x30A1, 0x30F7)}  # katakana as hiragana
SAME_LETTERS |= {0x6CC: 0x64A, 0x649: 0x64A, 0x6A9: 0x643}  # Persian yeh and kaf, and a final yeh, as in Arabic
# "And", "in", "the" and others, which Hebrew and Arabic join to the word.
PREFIXES = regex.compile(r"^[ובהלמשכ]{1,3}|^[وف]?(?:[بك]?ال|لل)")

# Snowball's stemmers, by the script that they read. Croatian and Serbian share one.
STEMMERS = {
    "Latin": "ca cs da de en es et eu fi fr hu id it lt nl no pl pt ro sr sv tr".split(),
    "Cyrillic": ["ru", "sr"],
    "Arabic": ["ar", "fa"],
    "Devanagari": ["hi", "ne"],
    "Greek": ["el"],
    "Armenian": ["hy"],
    "Tamil": ["ta"],
    "Hebrew": ["yi"],
}
SAME_STEMMER = {"hr": "sr", "ms": "id", "gl": "pt", "af": "nl", "sk": "cs"}
NO_STEMMER = "xx"  # stands for all other languages, in which a word is found by its beginning
MIN_BEGINNING = 3
MAX_BEGINNING = 6
MIN_SHARE_OF_EVIDENCE = 0.6  # beside the likeliest language, for a line to be stemmed in another too
ENGLISH_STOP_WORDS = frozenset(
    "a about an and are as at be by do does for from has have he her his i in into is it its of on or s she some that"
    " the their there they this to was were what when where which who with you".split()
)


class Term(NamedTuple):
    """Something that a query asks for: `tokens` in a row, or else one of the `stems`, or a word with `beginning`."""

    tokens: tuple[str, ...]
    stems: tuple[str, ...] = ()
    beginning: str | None = None


@functools.cache
def _to_simplified() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


def _runs(text: str) -> list[tuple[str, bool]]:
    """Each word or unspaced run in lower case, and whether it is unspaced."""
    text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text).replace("\u200c", " ")).lower()
    if regex.search(r"\p{Han}", text):
        text = _to_simplified().convert(text)
    return [(found[0], bool(found["unspaced"])) for found in RUN.finditer(text)]


@functools.lru_cache(1 << 16)
def _folded(word: str) -> str:
    bare = ACCENT.sub("", unicodedata.normalize("NFD", word.casefold())).translate(SAME_LETTERS)
    return regex.sub(r"\p{Latin}|\d", lambda letter: anyascii.anyascii(letter[0]).lower(), bare)


def _characters(run: str) -> list[str]:
    return [_folded(character) for character in regex.findall(r"\P{M}\p{M}*", run)]


def _script(word: str) -> str | None:
    return next((script for script in STEMMERS if regex.match(rf"\p{{{script}}}", word)), None)


@functools.lru_cache(1 << 16)
def _stems(word: str, language: str) -> frozenset[str]:
    """With and without its accents, since either may be typed. Each begins with the language."""
    if language == NO_STEMMER:
        folded = _folded(word)
        prefix = PREFIXES.match(folded)
        forms = [folded[start:] for start in range(len(prefix[0]) + 1 if prefix else 1)]
    else:
        forms = Stemmer.Stemmer(language, 0).stemWords([word, _folded(word)])  # not shared, for the sake of threads
    return frozenset(f"{language}_{_folded(form)}" for form in forms)


@functools.cache
def _languages_by_stop_word() -> dict[str, list[str]]:
    languages = defaultdict(list)
    for language in sorted(stopwordsiso.langs()):
        for word in stopwordsiso.stopwords(language):
            languages[word].append(language)
    return dict(languages)


def _evidence(words: Iterable[str]) -> dict[str, float]:
    """For each language, how many of the words are among its small ones."""
    evidence: Counter[str] = Counter()
    for word in words:
        if _script(word) == "Latin":
            evidence.update(_languages_by_stop_word().get(word, ()))
    return dict(evidence)


def _latin_stemmers(evidence: dict[str, float]) -> set[str]:
    """Those of the likeliest languages. Without any evidence, all."""
    if not evidence:
        return {*STEMMERS["Latin"], NO_STEMMER}
    enough = MIN_SHARE_OF_EVIDENCE * max(evidence.values())
    likely = [SAME_STEMMER.get(language, language) for language, count in evidence.items() if count >= enough]
    return {language if language in STEMMERS["Latin"] else NO_STEMMER for language in likely}


def _stemmers(word: str, latin: Iterable[str]) -> Iterable[str]:
    script = _script(word)
    return latin if script == "Latin" else [*STEMMERS.get(script or "", ()), NO_STEMMER]


def tokens_of(text: str) -> list[str]:
    """Its folded words and unspaced characters, in order."""
    tokens = []
    for run, is_unspaced in _runs(text):
        tokens += _characters(run) if is_unspaced else [_folded(run)]
    return tokens


def stems_of_lines(lines: list[str]) -> list[set[str]]:
    """For the lines of one clip. The others help to tell the language of a line that has few small words."""
    words_of_lines = [[run for run, is_unspaced in _runs(line) if not is_unspaced] for line in lines]
    of_clip = _evidence(word for words in words_of_lines for word in words)
    most = max(of_clip.values(), default=1)
    found = []
    for words in words_of_lines:
        of_line = _evidence(words)
        latin = _latin_stemmers({name: of_line.get(name, 0) + count / most for name, count in of_clip.items()})
        stems: set[str] = set()
        for word in words:
            stems.update(*(_stems(word, language) for language in _stemmers(word, latin)))
        found.append(stems)
    return found


def terms_of(query: str) -> list[Term]:
    """The words that carry meaning, and pairs of characters in scripts without spaces."""
    terms = []
    for run, is_unspaced in _runs(query):
        if is_unspaced:
            characters = _characters(run)
            terms += [Term(tuple(characters[start : start + 2])) for start in range(max(1, len(characters) - 1))]
        else:
            terms.append(_term_of_word(run))
    meaningful = [term for term in terms if term.tokens[0] not in ENGLISH_STOP_WORDS]
    return list(dict.fromkeys(meaningful or terms))


def _term_of_word(word: str) -> Term:
    stems = frozenset().union(*(_stems(word, language) for language in _stemmers(word, STEMMERS["Latin"])))
    folded = _folded(word)
    beginning = folded[: max(MIN_BEGINNING + 1, min(len(folded) - 1, MAX_BEGINNING))]
    is_long_enough = len(folded) >= MIN_BEGINNING and not folded.isdigit()
    return Term((folded,), tuple(sorted(stems)), f"{NO_STEMMER}_{beginning}" if is_long_enough else None)
