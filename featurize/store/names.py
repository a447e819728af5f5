"""The reversible rule that turns a clip's id into an array's name."""

import hashlib
import re
from urllib.parse import quote, unquote

from featurize.errors import InputError

MAX_NAME = 240  # leaves room for an ending, such as .npy, within a file system's 255
SHORTENED = "~"
_FORBIDDEN = re.compile(
    r"__.*|zarr\.json|\.z(array|attrs|group|metadata)|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE
)


def escape(clip_id: str) -> str:
    name = quote(clip_id, safe="", errors="surrogatepass").replace("~", "%7E")
    if _FORBIDDEN.fullmatch(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if name.endswith("."):
        name = name[:-1] + "%2E"
    if len(name) > MAX_NAME:
        name = name[:200] + SHORTENED + hashlib.sha256(name.encode()).hexdigest()[:32]
    return name


def unescape(name: str) -> str:
    """The inverse of `escape`, except for a shortened name, whose id stands in the array's record."""
    return unquote(name, errors="surrogatepass")


def check_feature_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or escape(name) != name:
        raise InputError(
            f"{name!r} cannot name a feature. Start with a letter or digit, and use letters, digits, - _ and ."
        )
