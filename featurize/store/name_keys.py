"""The names by which a clip is looked up, when the question is which other clips it may have to do with."""

import unicodedata

from featurize.clip import Clip, seconds_label
from featurize.files.locations import stem_of


def folded(name: str) -> str:
    """A name without what file systems may ignore: letter case, and how its accents are composed."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def name_keys(clip: Clip) -> tuple[str, str, str]:
    """The clip's id, that id without its span's label, and its video's stem or else "". Each is `folded`."""
    whole_id = clip.id.removesuffix(seconds_label(clip.start, clip.end))
    return folded(clip.id), folded(whole_id), folded(stem_of(clip.video)) if clip.video else ""
