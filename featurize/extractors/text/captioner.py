"""Captions from a pretrained vision-language model, as a text feature."""

import contextlib
import functools
import importlib.util
import itertools
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pydantic

from featurize.clip import Clip
from featurize.engines.runtime import Compute, Runtime
from featurize.errors import InputError, import_extra
from featurize.extractors.audio.transcript import Transcript
from featurize.extractors.base import Extractor, Resize
from featurize.extractors.text.blank import blank_screen
from featurize.extractors.text.sentences import as_sentence, first_sentence, whole_clauses, whole_sentences
from featurize.features import Features, TextRow
from featurize.files.cache import remembered
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import CONFIG, cached_model, from_hub, published_config
from featurize.media.decode import decode_items
from featurize.needs import Frames, View

if TYPE_CHECKING:
    from featurize.extractors.text.vision_language import Answer, VisionLanguageModel

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DEFAULT_PROMPT = "In a few words, what is happening in this video?"
SPEECH_PROMPT = 'Someone in the video says: "{speech}"\n{prompt}'
SENTENCE_TOKENS = 80
ANSWER_TOKENS = 256
LOOP_TOKENS = 4  # a sentence that never ends is written again, with no run of so many tokens twice
SPEECH_WINDOWS = 2  # of Whisper, or 55 s, which is about as much as a small model can make use of
# Each new token reads all of the weights, so on a CPU a step costs as much for one clip as for four.
BATCH_SIZES = {"cpu": 8, "cuda": 32}


class Captioner(Extractor):
    """One text for each clip, which a vision-language model writes from `frames` evenly spread frames.

    Without a `prompt` the text is one whole sentence. With one, it is the model's answer, of at most `max_tokens`.
    `transcript` names a Whisper model, and puts what is said in the clip before the prompt. A clip whose frames are
    blank gets a sentence that says so.
    """

    name = "captioner"

    model: str = DEFAULT_MODEL
    revision: str | None = None
    weights: str | None = None
    prompt: Annotated[str, pydantic.Field(min_length=1, max_length=10_000)] | None = None
    frames: Annotated[int, pydantic.Field(ge=1, le=64)] = 4
    size: Annotated[int, pydantic.Field(ge=16, le=2048)] = 384
    resize: Resize = "squash"
    max_tokens: Annotated[int, pydantic.Field(ge=1, le=4096)] | None = None
    transcript: str | None = None

    def needs(self) -> Frames:
        view = View((self.size, self.size), self.size if self.resize == "crop" else None, "bicubic")
        return Frames(view, count=1, window=self.frames)

    def row_type(self) -> TextRow:
        return TextRow()

    def takes_clips(self) -> bool:
        return self.transcript is not None

    def batch_size(self, device: str) -> int:
        return BATCH_SIZES[device]

    def checkpoint(self) -> Weights:
        """The model's folder, with its processor. Whisper is fetched too. Raises InputError if one cannot be had."""
        if importlib.util.find_spec("transformers") is None:  # importing it would take seconds
            import_extra("transformers", "hf")
        if self.weights is None and cached_model(self.model, self.revision) is None:
            self._check_family(published_config(self.model, self.revision))
        if self.transcript is not None:
            Transcript(model=self.transcript).checkpoint()
        return from_hub(self.weights or self.model, self.revision, tokenizer=True)

    def load(self, runtime: Runtime) -> Compute:
        from featurize.extractors.text.vision_language import VisionLanguageModel

        weights = self.checkpoint()
        self._check_family(weights.path / CONFIG)
        model = VisionLanguageModel(weights, self.size, runtime)
        if self.prompt and model.without_special_tokens(self.prompt) != self.prompt:
            raise InputError("The prompt holds one of the model's special tokens, such as <image>. Leave that out.")
        if self.transcript is not None and not model.has_chat_template:
            raise InputError(f"{self.weights or self.model} has no chat template, so it cannot take a transcript.")
        prompt = self.prompt or (DEFAULT_PROMPT if model.has_chat_template else "")
        write = functools.partial(self._write, model, prompt)
        if self.transcript is None:
            return lambda batch: write(batch, [""] * len(batch))
        listener = _Listener(Transcript(model=self.transcript), runtime)

        def compute(batch: np.ndarray, clips: Sequence[Clip | None]) -> list[str]:
            return write(batch, [model.without_special_tokens(listener.speech(clip)) if clip else "" for clip in clips])

        return compute  # type: ignore[return-value]

    def _write(self, model: "VisionLanguageModel", prompt: str, batch: np.ndarray, speeches: list[str]) -> list[str]:
        """A text for each clip. The model sees blank frames only with a question that their speech may answer."""
        texts = {}
        prompts = {}
        for index, (frames, speech) in enumerate(zip(batch, speeches)):
            blank = blank_screen(frames)
            if blank and not speech:
                texts[index] = as_sentence(blank)
            elif blank and not self.prompt:
                texts[index] = as_sentence(f'{blank}, while someone says: "{as_sentence(first_sentence(speech))}"')
            else:
                prompts[index] = SPEECH_PROMPT.format(speech=speech, prompt=prompt) if speech else prompt
        if prompts:
            generate = self._answers if self.prompt else self._sentences
            texts.update(zip(prompts, generate(model, batch[list(prompts)], list(prompts.values()))))
        return [texts[index] for index in range(len(batch))]

    def _check_family(self, config_path: Path) -> None:
        config = read_json(config_path)
        family = config.get("model_type") if isinstance(config, dict) else None
        if family not in remembered(["image-text-to-text families", version("transformers")], _families):
            raise InputError(
                f"{self.weights or self.model} is a model of type {family}, for which transformers has no"
                " image-text-to-text class. Code that comes with a model is never run. Name another model, or upgrade"
                " transformers."
            )

    def _answers(self, model: "VisionLanguageModel", batch: np.ndarray, prompts: list[str]) -> list[str]:
        """An answer that is cut off loses its last, broken sentence. If that is all it has, it ends on dots."""
        texts = []
        for text, is_cut in model.answer(batch, prompts, self.max_tokens or ANSWER_TOKENS):
            texts.append((whole_sentences(text) or f"{text}...") if is_cut else text)
        return texts

    def _sentences(self, model: "VisionLanguageModel", batch: np.ndarray, prompts: list[str]) -> list[str]:
        """Each answer's first sentence. One that never ends is written again, and else cut at its last clause."""
        answer = functools.partial(
            model.answer, max_tokens=self.max_tokens or SENTENCE_TOKENS, is_enough=_has_second_sentence
        )
        answers = answer(batch, prompts)
        if endless := [index for index, own in enumerate(answers) if _is_endless(own)]:
            again = answer(batch[endless], [prompts[index] for index in endless], no_repeat_ngram_size=LOOP_TOKENS)
            for index, own in zip(endless, again):
                answers[index] = own
        texts = [whole_clauses(own.text) if _is_endless(own) else first_sentence(own.text) for own in answers]
        return [as_sentence(text) for text in texts]


def _families() -> list[str]:
    """The types of model that transformers can run on pictures and text. Importing it takes seconds."""
    return list(import_extra("transformers.models.auto.modeling_auto", "hf").MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)


def _has_second_sentence(text: str) -> bool:
    return first_sentence(text) != text


def _is_endless(answer: "Answer") -> bool:
    """Whether the limit on tokens came before the end of the first sentence."""
    return answer.is_cut and not whole_sentences(answer.text)


class _Listener:
    """Runs the transcript's extractor on the start of one clip's sound."""

    def __init__(self, extractor: Transcript, runtime: Runtime) -> None:
        self.extractor = extractor
        self.recognize = extractor.load(runtime)

    def speech(self, clip: Clip) -> str:
        """What is said, or nothing. Raises ClipError for sound that cannot be read."""
        with contextlib.closing(decode_items(clip, {"sound": self.extractor.needs()})) as decoded:  # type: ignore[type-var]
            items = [item for _, item in itertools.islice(decoded, SPEECH_WINDOWS) if item.data is not None]
        if not items:
            return ""
        results = self.recognize(np.stack([item.data for item in items]))  # type: ignore[misc]
        windows = np.fromiter(results, np.object_)
        times = np.concatenate([item.times() for item in items])
        return " ".join(self.extractor.finish_clip(Features(windows, times)).values)
