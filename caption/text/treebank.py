"""Penn Treebank tokens as the COCO scorer makes them: lower case, without punctuation.

These rules are for English. `tokens.py` adds other scripts. Runs of format 1 depend on the rules as they are.
"""

import functools
import re

# No token is longer than this, which keeps a long run of symbols from taking quadratic time.
MAX_TOKEN_CHARACTERS = 200
DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";", '"', ""])
RENAMED = {
    **dict(zip("()[]{}", ["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"])),
    **{
        "&amp;": "&",
        "&quot;": "",
        "&lt;": "<",
        "&gt;": ">",
        "&nbsp;": "",
        "\xa2": "cents",
        "\xa3": "#",
        "\u20ac": "$",
    },
    **{"\xbc": "1/4", "\xbd": "1/2", "\xbe": "3/4"},
    **dict.fromkeys("\u2013\u2014\u2015\u2026\u2018\u201c\u201d\xab\xbb\u2039\u203a", ""),
}
# Words that are two tokens, with the length of the first.
FUSED = {"cannot": 3, "gonna": 3, "wanna": 3, "gotta": 3, "lemme": 3, "gimme": 3, "'tis": 2, "'twas": 2}
ABBREVIATIONS = """
    jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri ala ariz calif colo conn ct
    dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt wis wisc wyo inc co cos corp
    pty ltd plc rt bancorp dept bhd assn univ intl sys tel est ext sq jr sr bros ph.d ed.d blvd rd esq etc al
    seq bldg mr mrs ms dr drs prof profs sen sens rep reps atty lt col gen messrs gov govs adm rev maj sgt cpl
    pvt mt capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt det mme mlle vs alex wm jos cie cf treas
    ft
""".split()
LETTER = r"(?:[^\W\d_\xb2\xb3\xb9\xbc-\xbe]|[\u0300-\u036f])"
ALNUM = rf"(?:{LETTER}|\d)"
WORD = rf"{LETTER}{ALNUM}*(?:[.!?]{LETTER}{ALNUM}*)*"
CLITIC = r"'(?i:[msd]|re|ve|ll)"
PART = rf"(?:[dDoOlL]'{ALNUM})?{ALNUM}+"
# Group 1 is the token. As in a lexer, the rule whose whole match is longest wins, and then the earlier rule.
PATTERNS = {
    "word before a clitic": rf"({WORD}){CLITIC}",
    "word before n't": r"([A-Za-z]*[A-MO-Za-mo-z])[nN]'[tT]",
    "word": rf"({WORD})",
    "word with a fixed apostrophe": r"((?i:'n'|'n$|[ldj]'|somethin'|ol'|'em|'[2-9]0s|'till?|'cause|c'mon|e'er|s'mores|li'l|'tis|'twas))",  # noqa: E501
    "word with an inner apostrophe": rf"([A-HJ-XZn]'{LETTER}{{2,}}|{LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{LETTER}*)",
    "y' of y'all": rf"([yY]'){LETTER}",
    "URL": r"""(https?://[^\s"<>|()]+[^\s"<>|.!?(){},-]|(?:www\.)?(?:[a-z]+\.)+(?:com|net|org|edu)/[^\s"<>|()]+[^\s"<>|.!?(){},-])""",
    "e-mail address": r"""([A-Za-z0-9][^\s"<>|(){}@]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+)""",
    "handle, hashtag, tag or entity": rf"(@[A-Za-z_]\w*|#{LETTER}+|</?[A-Za-z][\w:.-]*/?>|&(?:amp|quot|lt|gt|nbsp|#\d+);)",  # noqa: E501
    "clitic": rf"({CLITIC}|[nN]'[tT])(?:[^A-Za-z]|$)",
    "number": r"([-+]?(?:\d*(?:[.:,]\d+)+|\d+))",
    "abbreviation": rf"((?i:{'|'.join(map(re.escape, ABBREVIATIONS))})\.)(?:.|$)",
    "initials": r"([A-Za-z](?:\.[A-Za-z])*\.)",
    "full stop inside a sentence": rf"((?:{WORD}|\d+)\.)[,;:]",
    "hyphenated word with digits": r"([A-Za-z0-9][A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+)",
    "compound": rf"({PART}(?:[-_\u2010\u2011]{PART})*)",
    "words joined by slashes": r"([A-Za-z0-9]+(?:-[A-Za-z]+){0,2}(?:/[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}){1,2})",
    "company, currency or language name": r"([A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+|[A-Z]*\$|(?i:c\+\+|[cf]#))",
    "emoticon": r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])(?:[^A-Za-z0-9]|$)",
    "anything else": r"([?!]+|\*+|_+|#+|@+|-+|\.{3,}|<<|>>|.)",
}
RULES = [re.compile(pattern) for pattern in PATTERNS.values()]


def _respelled(token: str) -> list[str]:
    """What a match becomes: no token, one or two."""
    token = token.lower().replace("&amp;", "&")
    if token in FUSED:
        return [token[: FUSED[token]], token[FUSED[token] :]]
    is_dots_or_dashes = re.fullmatch(r"\.+|-{2,4}", token)
    is_emoji = len(token) == 1 and token > "\uffff"
    if is_dots_or_dashes or is_emoji or not token.isprintable():
        return []
    token = RENAMED.get(token, token.replace("(", "-lrb-").replace(")", "-rrb-"))
    return [] if token in DROPPED else [token]


@functools.lru_cache(maxsize=1 << 18)
def _split_chunk(chunk: str) -> tuple[str, ...]:
    """The tokens of a stretch of text without spaces."""
    if chunk.isascii() and chunk.isalpha():
        return tuple(_respelled(chunk))
    chunk = chunk.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{SOFT HYPHEN}", "")
    tokens = []
    position = 0
    while position < len(chunk):
        matches = [rule.match(chunk, position, position + MAX_TOKEN_CHARACTERS) for rule in RULES]
        longest = max(filter(None, matches), key=re.Match.end)
        tokens += _respelled(longest[1])
        position = longest.end(1)
    return tuple(tokens)


def split(text: str) -> list[str]:
    """The tokens of a sentence."""
    return [token for chunk in text.split() for token in _split_chunk(chunk)]


def attach_clitics(text: str) -> str:
    """Undo the spaces that `split` puts before 's and n't, and inside brackets."""
    text = re.sub(r"(?<=\w) (?='(?:[msd]|re|ve|ll)\b|n't\b)", "", text)
    return text.replace("-lrb- ", "(").replace(" -rrb-", ")")
