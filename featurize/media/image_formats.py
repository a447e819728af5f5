"""Tell the formats of pictures and animations by a file's first bytes. This loads no codec."""

from featurize.files.listing import suffix
from featurize.files.locations import open_location

AVIF_BRANDS = (b"avif", b"avis")
HEIF_BRANDS = (*AVIF_BRANDS, b"heic", b"heix", b"mif1")
WEBP_ANIMATION_FLAG = 0x02
WEBP_FLAGS_AT = 20


def is_animated_webp(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a WebP animation."""
    is_extended_webp = head.startswith(b"RIFF") and head[8:16] == b"WEBPVP8X" and len(head) > WEBP_FLAGS_AT
    return is_extended_webp and bool(head[WEBP_FLAGS_AT] & WEBP_ANIMATION_FLAG)


def is_heif(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a HEIC or AVIF picture, or an AVIF animation."""
    return head[4:8] == b"ftyp" and head[8:12] in HEIF_BRANDS


def is_avif(head: bytes) -> bool:
    """Whether a HEIF file's brands say that it is coded as AV1."""
    brands = head[8 : int.from_bytes(head[:4])]
    return any(brand in brands for brand in AVIF_BRANDS)


def is_animation(location: str) -> bool:
    """Whether a file with the ending of a picture is an animation. False where it cannot be read."""
    ending = suffix(location)
    if ending not in (".webp", ".avif"):
        return ending in (".apng", ".avifs")
    try:
        with open_location(location) as file:
            head = file.read(WEBP_FLAGS_AT + 1)
    except OSError:
        return False
    return is_animated_webp(head) or head[4:12] == b"ftypavis"
