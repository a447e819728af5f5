"""A Whisper model's special tokens and its languages."""

import re
from typing import Any

import pydantic

from featurize.errors import InputError, import_extra, unknown
from featurize.extractors.hub import read_config
from featurize.extractors.hub_preprocessors import quick_tokenizer
from featurize.files.documents import check
from featurize.files.downloads import Weights

GENERATION_CONFIG = "generation_config.json"
ENGLISH_VOCABULARY_SIZE = 51_864  # such a model's tokenizer has the languages too, but it was not trained with them
LANGUAGE_TOKEN = re.compile(r"<\|[a-z]{2,3}\|>")
TOKEN_OF_SETTING = {
    "decoder_start_token_id": "<|startoftranscript|>",
    "eos_token_id": "<|endoftext|>",
    "no_timestamps_token_id": "<|notimestamps|>",
}


class SpecialTokens(pydantic.BaseModel):
    """A model for English alone has no tokens for languages or tasks."""

    start: int = pydantic.Field(alias="decoder_start_token_id")
    end: int = pydantic.Field(alias="eos_token_id")  # all tokens of text are below it
    no_timestamps: int = pydantic.Field(alias="no_timestamps_token_id")
    languages: dict[str, int] = pydantic.Field({}, alias="lang_to_id")
    tasks: dict[str, int] = pydantic.Field({}, alias="task_to_id")
    suppressed: list[int] | None = pydantic.Field(None, alias="suppress_tokens")
    alignment_heads: list[tuple[int, int]] | None = None
    # A model that was tuned on one language names it in one of these.
    language: str | None = None
    forced_decoder_ids: list[tuple[int, int | None]] | None = None
    can_detect_language: bool = True  # not to be trusted in a model that was tuned without its list of languages

    @property
    def no_speech(self) -> int:
        """The token that the model predicts after `start` where nobody speaks."""
        return self.no_timestamps - 1

    def language_token(self, code: str) -> int | None:
        """The token for a code such as "de", or None in a model for English. Raises InputError for an unknown one."""
        if not self.languages:
            if code != "en":
                raise InputError(f"This Whisper model knows only English. For {code!r}, name a multilingual `model`.")
            return None
        by_code = {token.strip("<|>"): number for token, number in self.languages.items()}
        if code not in by_code:
            raise unknown("language", code, by_code)
        return by_code[code]

    def tuned_language(self) -> int | None:
        """The token of the one language that the model's settings ask for, if they do."""
        if self.language:
            name = self.language.strip("<|>").lower()
            codes = import_extra("transformers.models.whisper.tokenization_whisper", "hf").TO_LANGUAGE_CODE
            return self.languages.get(f"<|{codes.get(name, name)}|>")
        return next((token for _, token in self.forced_decoder_ids or () if token in self.languages.values()), None)

    def prompt(self, language: int | None) -> list[int]:
        """The tokens that ask for a transcript in the language of this token."""
        if language is None:
            return [self.start, self.no_timestamps]
        return [self.start, language, self.tasks["transcribe"], self.no_timestamps]


def read_special_tokens(weights: Weights, finds_languages: bool = True) -> SpecialTokens:
    """From the model's generation settings. Fine-tuning may have dropped some, which its tokenizer still has.

    Raises InputError for a token that neither has.
    """
    config = read_config(weights)
    name = GENERATION_CONFIG if (weights.path / GENERATION_CONFIG).is_file() else "config.json"
    settings = {key: value for key, value in read_config(weights, name).items() if value is not None}
    is_multilingual = settings.get("is_multilingual", config.get("vocab_size") != ENGLISH_VOCABULARY_SIZE)
    lacking = [key for key in TOKEN_OF_SETTING if not isinstance(settings.get(key), int)]
    if is_multilingual and finds_languages:
        lacking += [key for key in ("lang_to_id", "task_to_id") if not settings.get(key)]
    if lacking:
        in_tokenizer = _settings_in_tokenizer(weights)
        if absent := [key for key in lacking if not in_tokenizer.get(key)]:
            raise InputError(
                f"{weights.path / name} lacks {absent[0]}, and so does the tokenizer."
                f" Copy the {GENERATION_CONFIG} of the Whisper model that it was tuned from."
            )
        settings |= {key: in_tokenizer[key] for key in lacking}
        settings["can_detect_language"] = "lang_to_id" not in lacking
    return check(SpecialTokens, settings, weights.path / name)


def _settings_in_tokenizer(weights: Weights) -> dict[str, Any]:
    tokenizer = quick_tokenizer(weights)
    vocabulary = tokenizer.get_vocab() if tokenizer else {}
    settings: dict[str, Any] = {key: vocabulary.get(token) for key, token in TOKEN_OF_SETTING.items()}
    settings["lang_to_id"] = {
        token: vocabulary[token] for token in sorted(filter(LANGUAGE_TOKEN.fullmatch, vocabulary))
    }
    if "<|transcribe|>" in vocabulary:
        settings["task_to_id"] = {"transcribe": vocabulary["<|transcribe|>"]}
    return settings
