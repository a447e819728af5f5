"""The names of things in a store, and the reversible rule that turns a clip's id into an array's name."""

import hashlib
import re
from urllib.parse import quote, unquote

from featurize.errors import InputError

METADATA = "zarr.json"
PRIVATE = "_featurize"  # the folder for all that is no Zarr node
PACKS = "~packs"  # the group of a feature's packs. `escape` gives no clip this name

MAX_NAME = 240  # leaves room for an ending, such as .npy, within a file system's 255
KEPT_OF_LONG_NAME = 200
SHORTENED = "~"
_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")
_RESERVED = re.compile(
    r"__.*|zarr\.json|\.z(array|attrs|group|metadata)|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE
)


def escape(clip_id: str) -> str:
    """A name that Zarr and every common file system accept."""
    name = clip_id
    if not _PLAIN.fullmatch(name):
        name = quote(name, safe="", errors="surrogatepass").replace(SHORTENED, "%7E")
    if _RESERVED.fullmatch(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if name.endswith("."):
        name = name[:-1] + "%2E"
    if len(name) > MAX_NAME:
        name = name[:KEPT_OF_LONG_NAME] + SHORTENED + hashlib.sha256(name.encode()).hexdigest()[:32]
    return name


def unescape(name: str) -> str:
    """The inverse of `escape`, except for a shortened name, whose id stands in the array's record."""
    return unquote(name, errors="surrogatepass")


def is_feature_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name)) and escape(name) == name


def check_feature_name(name: str) -> None:
    if not is_feature_name(name):
        raise InputError(
            f"{name!r} cannot name a feature. Start with a letter or digit, and use letters, digits, - _ and ."
        )
