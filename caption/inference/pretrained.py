"""Write captions with a pretrained vision-language model, in this process."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import featurize
from caption.inference.captions import Caption, failed, failures_last, from_written_json, only_text
from caption.inference.cues import Timing, cues_of, flattened, list_videos
from caption.inference.sources import PretrainedSource
from featurize import Clip, ClipError, Extractor, Features, InputError
from featurize.extractors.text.captioner import PretrainedCaptions
from featurize.extractors.text.captions import DEFAULT_WHISPER
from featurize.extractors.text.served import ServedCaptions
from featurize.files.documents import PathLike, check

FEATURE = "caption"


def make_captioner(
    source: PretrainedSource, weights: Mapping[str, PathLike] | None, settings: Mapping[str, Any]
) -> Extractor:
    """The extractor for this model. A setting that is None has its default. Raises InputError for a wrong setting."""
    if weights:
        raise InputError("`weights=` goes with a run. For a pretrained model in a folder, name that folder.")
    return _checked(PretrainedCaptions, {**dataclasses.asdict(source), **settings})


def make_served_captioner(server: str, model: PathLike | None, settings: Mapping[str, Any]) -> Extractor:
    """The same for a model behind a server, which by default is the only one there."""
    from featurize.extractors.text.chat_server import ChatServer

    name = ChatServer(server).only_model() if model is None else str(model)
    return _checked(ServedCaptions, {"server": server, "model": name, **settings})


def _checked(kind: type[Extractor], settings: dict[str, Any]) -> Extractor:
    settings["transcript"] = _whisper_model(settings.get("transcript"))
    return check(kind, {key: value for key, value in settings.items() if value is not None}, "The model's settings")


def _whisper_model(transcript: bool | PathLike | None) -> str | None:
    if not transcript:
        return None
    if transcript is True:
        return DEFAULT_WHISPER
    return str(Path(transcript).absolute() if Path(transcript).is_dir() else transcript)


def caption_of(cue: Clip, rows: Features, is_json: bool = False) -> Caption:
    """The caption in the extractor's rows for this cue. A file of sound alone has no row."""
    if not len(rows):
        return failed(cue, f"{cue.video}: it has no picture to describe")
    row = str(rows.values[0])
    return from_written_json(cue, row) if is_json else Caption(cue.id, row, start=cue.start, end=cue.end)


class PretrainedDescriber:
    """Writes captions with a pretrained model. Made by `load`.

    Threads may share one, and on the CPU a forked process may go on using it.
    """

    def __init__(self, captioner: Extractor, device: str, precision: str) -> None:
        self._featurizer = featurize.Featurizer({FEATURE: captioner}, device=device, precision=precision)

    def caption(self, path: PathLike) -> str:
        """Return the caption of one video file.

        Raises ClipError if it cannot be read, and InputError if `path` does not exist or holds several videos.
        """
        return only_text(self.videos(path), path)

    def videos(
        self, *paths: PathLike | Clip | Iterable[PathLike | Clip], every: float | None = None, shots: bool = False
    ) -> list[Caption]:
        """Return a caption for each video in these files and folders, for each `every` seconds, or for each shot.

        A video that fails gets a caption with an `error`, after the others. Raises InputError if a path does not exist.
        """
        cues, captions = cues_of(list_videos(flattened(paths)), Timing(every, shots))
        for cue, result in self._featurizer.each(cues):
            captions.append(failed(cue, result) if isinstance(result, ClipError) else caption_of(cue, result[FEATURE]))
        return failures_last(captions)
