"""Penn Treebank tokens as the COCO scorer makes them: lower case, without punctuation. Used to train and to score."""

import functools
import re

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
RULES = [
    re.compile(pattern)
    for pattern in (
        rf"({WORD}){CLITIC}",
        r"([A-Za-z]*[A-MO-Za-mo-z])[nN]'[tT]",
        rf"({WORD})",
        r"((?i:'n'|'n$|[ldj]'|somethin'|ol'|'em|'[2-9]0s|'till?|'cause|c'mon|e'er|s'mores|li'l|'tis|'twas))",
        rf"([A-HJ-XZn]'{LETTER}{{2,}}|{LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{LETTER}*)",
        rf"([yY]'){LETTER}",
        r"""(https?://[^\s"<>|()]+[^\s"<>|.!?(){},-]|(?:www\.)?(?:[a-z]+\.)+(?:com|net|org|edu)/[^\s"<>|()]+[^\s"<>|.!?(){},-])""",
        r"""([A-Za-z0-9][^\s"<>|(){}@]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+)""",
        rf"(@[A-Za-z_]\w*|#{LETTER}+|</?[A-Za-z][\w:.-]*/?>|&(?:amp|quot|lt|gt|nbsp|#\d+);)",
        rf"({CLITIC}|[nN]'[tT])(?:[^A-Za-z]|$)",
        r"([-+]?(?:\d*(?:[.:,]\d+)+|\d+))",
        rf"((?i:{'|'.join(map(re.escape, ABBREVIATIONS))})\.)(?:.|$)",
        r"([A-Za-z](?:\.[A-Za-z])*\.)",
        rf"((?:{WORD}|\d+)\.)[,;:]",
        r"([A-Za-z0-9][A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+)",
        rf"({PART}(?:[-_\u2010\u2011]{PART})*)",
        r"([A-Za-z0-9]+(?:-[A-Za-z]+){0,2}(?:/[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}){1,2})",
        r"([A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+|[A-Z]*\$|(?i:c\+\+|[cf]#))",
        r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])(?:[^A-Za-z0-9]|$)",
        r"([?!]+|\*+|_+|#+|@+|-+|\.{3,}|<<|>>|.)",
    )
]


def _spelling(token: str) -> list[str]:
    token = token.lower().replace("&amp;", "&")
    if token in FUSED:
        return [token[: FUSED[token]], token[FUSED[token] :]]
    if re.fullmatch(r"\.+|-{2,4}", token) or not token.isprintable() or (len(token) == 1 and token > "\uffff"):
        return []
    token = RENAMED.get(token, token.replace("(", "-lrb-").replace(")", "-rrb-"))
    return [] if token in DROPPED else [token]


@functools.lru_cache(maxsize=1 << 18)
def _split(chunk: str) -> tuple[str, ...]:
    if chunk.isascii() and chunk.isalpha():
        return tuple(_spelling(chunk))
    chunk, tokens, at = chunk.replace("\u2019", "'").replace("\xad", ""), [], 0
    while at < len(chunk):
        # No token is longer than this, which keeps a long run of symbols from taking quadratic time.
        matches = [match for rule in RULES if (match := rule.match(chunk, at, at + 200))]
        best = max(matches, key=re.Match.end)
        tokens += _spelling(best[1])
        at = best.end(1)
    return tuple(tokens)


def tokenize(text: str) -> list[str]:
    return [token for chunk in text.split() for token in _split(chunk)]


def detokenize(tokens: list[str]) -> str:
    """Text that reads naturally, and that gives the same tokens back."""
    text = " ".join(tokens)
    joined = re.sub(r"(?<=\w) (?='(?:[msd]|re|ve|ll)\b|n't\b)", "", text)
    joined = joined.replace("-lrb- ", "(").replace(" -rrb-", ")")
    return joined if tokenize(joined) == tokens else text
