"""What all captioners share: the frames and speech that a model is given, and what becomes of its answers."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
import pydantic

from featurize.columns import Column
from featurize.engines.runtime import Runtime
from featurize.errors import ClipError
from featurize.extractors.audio.transcript import Transcript
from featurize.extractors.base import Extractor, Resize
from featurize.extractors.text.blank import blank_screen
from featurize.extractors.text.sentences import as_sentence, first_sentence, whole_clauses, whole_sentences
from featurize.features import Features, TextRow
from featurize.needs import Frames, View

DEFAULT_PROMPT = "In a few words, what is happening in this video?"
DEFAULT_WHISPER = Transcript.model_fields["model"].default
SPEECH_PROMPT = 'Someone in the video says: "{speech}"\n{prompt}'
SENTENCE_TOKENS = 80
ANSWER_TOKENS = 256
LOOP_TOKENS = 4  # a sentence that never ends is written again, with no run of so many tokens twice
TRANSCRIPT = "transcript"  # the feature that holds the speech
SPEECH_SECONDS = 55  # about as much as a small model can make use of


class Answer(NamedTuple):
    """`is_cut` says that the limit on tokens ended the text, and not the model."""

    text: str
    is_cut: bool


class Answerer(Protocol):
    """A vision-language model, in this process or behind a server. `VisionLanguageModel` describes each part."""

    has_chat_template: bool

    def without_special_tokens(self, text: str) -> str: ...

    def answer(
        self,
        clips: np.ndarray,
        prompts: Sequence[str],
        max_tokens: int,
        is_enough: Callable[[str], bool] | None = None,
        no_repeat_ngram_size: int = 0,
        seconds: Sequence[float] | None = None,
        again: Sequence[int] | None = None,
    ) -> list[Answer]: ...


@dataclass(frozen=True)
class Viewing:
    """A batch of clips before a model, which is asked about all of them first, and may then be asked about some."""

    model: Answerer
    clips: np.ndarray
    seconds: np.ndarray

    def ask(self, prompts: Sequence[str], max_tokens: int, **options: Any) -> list[Answer]:
        return self.model.answer(self.clips, prompts, max_tokens, seconds=self.seconds.tolist(), **options)

    def ask_again(self, prompts: Mapping[int, str], max_tokens: int, **options: Any) -> dict[int, Answer]:
        """`prompts` and the answers are by the clips' places in the batch."""
        places = list(prompts)
        if not places:
            return {}
        options |= {"seconds": self.seconds[places].tolist(), "again": places}
        return dict(zip(places, self.model.answer(self.clips[places], list(prompts.values()), max_tokens, **options)))


class ModelCaptions(Extractor):
    """A text for each clip, from a vision-language model. A subclass says where that model runs."""

    role = "caption"
    takes_times = True

    prompt: Annotated[str, pydantic.Field(min_length=1, max_length=10_000)] | None = None
    frames: Annotated[int, pydantic.Field(ge=1, le=64)] = 4
    size: Annotated[int, pydantic.Field(ge=16, le=2048)] = 384
    resize: Resize = "squash"
    max_tokens: Annotated[int, pydantic.Field(ge=1, le=4096)] | None = None
    transcript: str | None = None
    per: str | None = None

    @abstractmethod
    def load_model(self, runtime: Runtime) -> Answerer:
        """Raises InputError for a model that cannot be had, or that these settings do not suit."""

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

    def load(self, runtime: Runtime) -> Any:
        model = self.load_model(runtime)

        def compute(
            batch: np.ndarray, upstream: Sequence[Mapping[str, Features]] = (), times: np.ndarray | None = None
        ) -> list[str]:
            speeches = [model.without_special_tokens(_opening_speech(rows[TRANSCRIPT])) for rows in upstream]
            seconds = np.full(len(batch), self.frames) if times is None else times[:, 1] - times[:, 0]
            return self._write(model, batch, seconds, speeches or [""] * len(batch))

        return compute

    def _write(self, model: Answerer, batch: np.ndarray, seconds: np.ndarray, speeches: list[str]) -> list[str]:
        """A text for each clip. The model sees blank frames only with a question that their speech may answer.

        Raises ClipError for an empty answer, which is no caption.
        """
        prompt = self.prompt or (DEFAULT_PROMPT if model.has_chat_template else "")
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
        if shown := list(prompts):
            generate = self._answers if self.prompt else self._sentences
            texts.update(zip(shown, generate(Viewing(model, batch[shown], seconds[shown]), list(prompts.values()))))
        if not all(text.strip() for text in texts.values()):
            raise ClipError("the model gave an empty answer")
        return [texts[index] for index in range(len(batch))]

    def _answers(self, viewing: Viewing, prompts: list[str]) -> list[str]:
        """An answer that is cut off loses its last, broken sentence. If that is all it has, it ends on dots."""
        texts = []
        for text, is_cut in viewing.ask(prompts, self.max_tokens or ANSWER_TOKENS):
            texts.append((whole_sentences(text) or f"{text}...") if is_cut else text)
        return texts

    def _sentences(self, viewing: Viewing, prompts: list[str]) -> list[str]:
        """Each answer's first sentence. One that never ends is written again, and else cut at its last clause."""
        limit = self.max_tokens or SENTENCE_TOKENS
        answers = dict(enumerate(viewing.ask(prompts, limit, is_enough=has_second_sentence)))
        endless = {place: prompts[place] for place, answer in answers.items() if is_endless(answer)}
        answers |= viewing.ask_again(endless, limit, is_enough=has_second_sentence, no_repeat_ngram_size=LOOP_TOKENS)
        texts = []
        for answer in answers.values():
            shortened = whole_clauses(answer.text) if is_endless(answer) else first_sentence(answer.text)
            texts.append(as_sentence(shortened or answer.text))
        return texts


def has_second_sentence(text: str) -> bool:
    return first_sentence(text) != text


def is_endless(answer: Answer) -> bool:
    """Whether the limit on tokens came before the end of the first sentence."""
    return answer.is_cut and not whole_sentences(answer.text)


def _opening_speech(transcript: Features) -> str:
    """The lines that begin within `SPEECH_SECONDS` of the first."""
    starts = transcript.times[:, 0]
    return " ".join(transcript.values[starts < starts[:1] + SPEECH_SECONDS])
