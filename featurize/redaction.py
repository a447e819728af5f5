"""Take the secrets out of URLs: a user name with its password, and the signature or token in a query.

A clip keeps the URL that it was given, because its video is read by that. Whatever is stored, or shown, passes
through here first.
"""

import re

# A token may have any name, so a query keeps only these parameters, which say what file is meant.
NAMING_PARAMETERS = frozenset(
    "alt clip clip_id dl download export file file_id filename format generation id name path raw ref v version"
    " versionid video video_id".split()
)
# The usual parameters of a signature. Any other that is not kept may be a secret, or may say what file is meant.
SIGNING_PARAMETER = re.compile(
    r".*(token|sig|auth|expir|secret|passw|credential|policy|hmac|jwt|session|(api|access).?key).*"
    r"|(x-amz|x-goog|response)-.*|key-pair-id|googleaccessid|hdnts|md5|exp|ts|e|t"
    r"|s[eprstv]|spr|srt|sk[a-z]+",  # Azure's
    re.IGNORECASE,
)
PATH_PARAMETER = re.compile(r";([\w-]+)=[^;/]*")  # as in `a.mp4;jsessionid=...`
ARCHIVE_MEMBER = re.compile(r"(?:zip|tar)://.*?::", re.DOTALL)
WEB_SCHEME = re.compile(r"https?$", re.IGNORECASE)
# A password may hold any character. Digits alone, before the path, are a port.
USER_AND_PASSWORD = re.compile(r"[^/:?]*:(?:[^/?]*@|(?!\d*(?:[/?]|$))[^@]*@(?:[^/?]*@)?)")
USER_ALONE = re.compile(r"[^/?]*@")
# Within a sentence, a URL ends at a space, unless a query follows: a file's name may hold spaces.
URL_IN_TEXT = re.compile(r"(?<![\w+.-])[a-z][\w+.-]*://(?:(?:(?!://)[^?\n])*\?(?=[^\s=]+=))?\S+", re.IGNORECASE)
CLOSING_MARKS = ".,:;)]}>'\""


def without_secrets(location: str) -> str:
    """The location as it may be stored or shown. A path, and a URL that holds no secret, stay as they are."""
    if "://" not in location:
        return location
    if member := ARCHIVE_MEMBER.match(location):
        return member[0] + without_secrets(location[member.end() :])
    scheme, _, address = location.partition("://")
    is_web = WEB_SCHEME.search(scheme) is not None
    # In other schemes a name alone is no secret: abfs://CONTAINER@ACCOUNT.
    if login := USER_AND_PASSWORD.match(address) or (is_web and USER_ALONE.match(address)):
        address = address[login.end() :]
    if is_web:
        address = address.partition("#")[0]
    path, _, query = address.partition("?")
    if is_web:
        path = PATH_PARAMETER.sub(lambda found: "" if SIGNING_PARAMETER.fullmatch(found[1]) else found[0], path)
    if not is_web and "=" not in query:  # a key on S3 may hold a question mark
        return f"{scheme}://{address}"
    kept = "&".join(filter(_names_a_file, query.split("&")))
    return f"{scheme}://{path}?{kept}" if kept else f"{scheme}://{path}"


def _names_a_file(parameter: str) -> bool:
    name, _, value = parameter.partition("=")
    holds_more_parameters = re.search(r"[?;]|%3F|://|%3A%2F", value, re.IGNORECASE)
    return name.lower() in NAMING_PARAMETERS and not holds_more_parameters


def unknown_parameters(location: str) -> list[str]:
    """Those of a URL's query that `without_secrets` drops, though no signature is known to have them: `asset=7`."""
    if without_secrets(location) == location:
        return []
    parameters = location.partition("#")[0].partition("?")[2].split("&")
    dropped = [parameter for parameter in parameters if parameter and not _names_a_file(parameter)]
    return sorted(parameter for parameter in dropped if not SIGNING_PARAMETER.fullmatch(parameter.partition("=")[0]))


def hide_secrets(text: str) -> str:
    """A message, with `without_secrets` applied to each URL in it."""

    def cleaned(found: re.Match[str]) -> str:
        url = found[0].rstrip(CLOSING_MARKS)
        return without_secrets(url) + found[0].removeprefix(url)

    return URL_IN_TEXT.sub(cleaned, text) if "://" in text else text
