"""The extractors by name. None imports torch until it is asked to build its network."""

from importlib.metadata import EntryPoint, entry_points

from featurize.errors import InputError, unknown
from featurize.extractors.base import Extractor

GROUP = "featurize.extractors"
BUILT_IN = {
    "c3d": "video.c3d:C3D",
    "hf-image": "image.hf_image:HfImage",
    "i3d": "video.i3d:I3D",
    "inception-i3d": "video.inception_i3d:InceptionI3D",
    "mfcc": "audio.mfcc:Mfcc",
    "timm": "image.timm_image:Timm",
    "torchvision-video": "video.torchvision_video:TorchvisionVideo",
    "vgg16": "image.vgg16:Vgg16",
    "vggish": "audio.vggish:VGGish",
    "whisper": "audio.whisper:Whisper",
    "xclip": "video.xclip:XClip",
}


def registered() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, f"{__name__}.{target}", GROUP) for name, target in BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=GROUP)} | ours


def extractor_class(name: str) -> type[Extractor]:
    points = registered()
    if name not in points:
        raise unknown("extractor", name, points)
    try:
        found = points[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The extractor {name!r} ({points[name].value}) cannot be loaded: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Extractor) and getattr(found, "name", None) == name):
        raise InputError(f"{points[name].value} must be a featurize.Extractor whose `name` is {name!r}.")
    return found
