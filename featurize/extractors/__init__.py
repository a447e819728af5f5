"""The extractors by name. None imports torch until it is asked to build its network."""

from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from featurize.errors import InputError, unknown
from featurize.extractors.base import Extractor
from featurize.extractors.user_files import FILE_NOTE, recorded_class
from featurize.recipe import Recipe

GROUP = "featurize.extractors"
CLASS_NOTE = "extractor_class"  # in a recipe's notes: tells imported classes of one name apart, and is never imported
BUILT_IN = {
    "c3d": "video.c3d:C3D",
    "captioner": "text.captioner:PretrainedCaptions",
    "dis": "video.flow:Dis",
    "hf-audio": "audio.hf_audio:HfAudio",
    "hf-image": "image.hf_image:HfImage",
    "hf-video": "video.hf_video:HfVideo",
    "i3d": "video.i3d:I3D",
    "inception-i3d": "video.inception_i3d:InceptionI3D",
    "inception-i3d-flow": "video.inception_flow:InceptionFlow",
    "mfcc": "audio.mfcc:Mfcc",
    "ocr": "scores.text:Ocr",
    "quality": "scores.quality:Quality",
    "raft": "video.flow:Raft",
    "screen-text": "scores.text:ScreenText",
    "sentence-embedding": "text.sentence_embedding:SentenceEmbedding",
    "served-captioner": "text.served:ServedCaptions",
    "shots": "video.shots:Shots",
    "slowfast": "video.slowfast:SlowFast",
    "text-cover": "scores.text:TextCover",
    "timm": "image.timm_image:Timm",
    "torchvision-video": "video.torchvision_video:TorchvisionVideo",
    "transcript": "audio.transcript:Transcript",
    "transitions": "scores.transitions:Transitions",
    "vgg16": "image.vgg16:Vgg16",
    "vggish": "audio.vggish:VGGish",
    "vision-tokens": "vision_tokens:VisionTokens",
    "whisper": "audio.whisper:Whisper",
    "x3d": "video.x3d:X3D",
    "xclip": "video.xclip:XClip",
}


def registered() -> dict[str, EntryPoint]:
    """The built-in extractors, and those that installed packages declare."""
    installed = {point.name: point for point in entry_points(group=GROUP)}
    built_in = {name: EntryPoint(name, f"{__name__}.{target}", GROUP) for name, target in BUILT_IN.items()}
    return installed | built_in


def extractor_class(name: str) -> type[Extractor]:
    """Raises InputError for an unknown name, and for a package that does not provide what it declares."""
    points = registered()
    if name not in points:
        raise InputError(f"{unknown('extractor', name, points)} For a class of your own, write my_file.py:MyClass.")
    try:
        found = points[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The extractor {name!r} ({points[name].value}) cannot be loaded: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Extractor) and getattr(found, "name", None) == name):
        raise InputError(f"{points[name].value} must be a featurize.Extractor whose `name` is {name!r}.")
    return found


def recorded_extractor_class(recipe: Recipe) -> type[Extractor]:
    """The class behind a recipe: from a file that this user has named, a package, or what the program has imported."""
    if FILE_NOTE in recipe.notes:
        return recorded_class(recipe.notes[FILE_NOTE])
    noted = str(recipe.notes.get(CLASS_NOTE, ""))
    # A subclass inherits its parent's `name`, so the class's own name must fit too. Its module may have moved.
    class_name = noted.rpartition(".")[2]
    if recipe.extractor in registered():
        installed = extractor_class(recipe.extractor)
        if not noted or _fits(installed, recipe.extractor, class_name):
            return installed
    # A notebook's cell that is run again defines its class again, and the last definition counts.
    defined = {full_name(kind): kind for kind in _subclasses(Extractor) if _fits(kind, recipe.extractor, class_name)}
    if noted in defined:
        return defined[noted]
    if len(defined) > 1:
        raise InputError(f"its extractor {recipe.extractor!r} could be any of {', '.join(defined)}")
    if not defined:
        raise InputError(
            f"its extractor {noted or recipe.extractor!r} is not installed. In Python, import its class first."
            " For the command line, extract with a pipeline file that names it as my_file.py:MyClass"
        )
    (only,) = defined.values()
    return only


def full_name(kind: type[Extractor]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_built_in(kind: type[Extractor]) -> bool:
    """Not so for a user's subclass of one."""
    return kind.__module__.startswith(f"{__name__}.")


def _fits(kind: type[Extractor], name: str, class_name: str) -> bool:
    if not class_name:
        return vars(kind).get("name") == name
    return getattr(kind, "name", None) == name and kind.__name__ == class_name and not is_built_in(kind)


def _subclasses(kind: Any) -> Iterator[type[Extractor]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
