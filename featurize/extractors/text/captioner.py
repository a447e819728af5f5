"""Captions from a pretrained vision-language model, as a text feature."""

import functools
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pydantic

from featurize.columns import Column
from featurize.engines.runtime import Compute, Runtime
from featurize.errors import InputError, import_extra
from featurize.extractors.audio.transcript import Transcript
from featurize.extractors.base import Extractor, Resize
from featurize.extractors.hub import require_transformers
from featurize.extractors.text.blank import blank_screen
from featurize.extractors.text.sentences import as_sentence, first_sentence, whole_clauses, whole_sentences
from featurize.features import Features, TextRow
from featurize.files.cache import remembered
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import cached_model, from_hub, published_config
from featurize.files.model_folders import CONFIG
from featurize.needs import Frames, View

if TYPE_CHECKING:
    from featurize.extractors.text.vision_language import Answer, VisionLanguageModel

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DEFAULT_WHISPER = Transcript.model_fields["model"].default
DEFAULT_PROMPT = "In a few words, what is happening in this video?"
SPEECH_PROMPT = 'Someone in the video says: "{speech}"\n{prompt}'
SENTENCE_TOKENS = 80
ANSWER_TOKENS = 256
LOOP_TOKENS = 4  # a sentence that never ends is written again, with no run of so many tokens twice
TRANSCRIPT = "transcript"  # the feature that holds the speech
SPEECH_SECONDS = 55  # about as much as a small model can make use of
# Each new token reads all of the weights, so on a CPU a step costs as much for one clip as for four.
CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 32


class PretrainedCaptions(Extractor):
    """One text for each clip, which a vision-language model writes from `frames` evenly spread frames.

    Without a `prompt` the text is one whole sentence. With one, it is the model's answer, of at most `max_tokens`.
    `per` names a feature, such as `shots`, for a text about each of its rows. `transcript` names a Whisper model, and
    puts what is said before the prompt. A clip whose frames are blank gets a sentence that says so.
    """

    name = "captioner"
    role = "caption"

    model: str = DEFAULT_MODEL
    revision: str | None = None
    weights: str | None = None
    prompt: Annotated[str, pydantic.Field(min_length=1, max_length=10_000)] | None = None
    frames: Annotated[int, pydantic.Field(ge=1, le=64)] = 4
    size: Annotated[int, pydantic.Field(ge=16, le=2048)] = 384
    resize: Resize = "squash"
    max_tokens: Annotated[int, pydantic.Field(ge=1, le=4096)] | None = None
    transcript: str | None = None
    per: str | None = None

    def needs(self) -> Frames:
        view = View((self.size, self.size), self.size if self.resize == "crop" else None, "bicubic")
        return Frames(view, count=1, window=self.frames, per=self.per)

    def also_reads(self) -> tuple[str, ...]:
        return (TRANSCRIPT,) if self.transcript else ()

    def brings(self) -> dict[str, Extractor]:
        """With the default Whisper model, any transcript that the store has will do."""
        if self.transcript in (None, DEFAULT_WHISPER):
            return {}
        return {TRANSCRIPT: Transcript(model=self.transcript)}

    def row_type(self) -> TextRow:
        return TextRow()

    def columns(self) -> list[Column]:
        return [Column("caption")]

    def batch_size(self, device: str) -> int:
        return CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE

    def checkpoint(self) -> Weights:
        """The model's folder, with its processor. Raises InputError if it cannot be had."""
        require_transformers()
        if self.weights is None and cached_model(self.model, self.revision) is None:
            self._check_family(published_config(self.model, self.revision))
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

        def compute(batch: np.ndarray, upstream: Sequence[Mapping[str, Features]] = ()) -> list[str]:
            speeches = [model.without_special_tokens(_opening_speech(rows[TRANSCRIPT])) for rows in upstream]
            return self._write(model, prompt, batch, speeches or [""] * len(batch))

        return compute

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


def _opening_speech(transcript: Features) -> str:
    """The lines that begin within `SPEECH_SECONDS` of the first."""
    starts = transcript.times[:, 0]
    return " ".join(transcript.values[starts < starts[:1] + SPEECH_SECONDS])


Captioner = PretrainedCaptions  # until the table of extractors names the class above
