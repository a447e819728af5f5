"""Captions from a pretrained vision-language model that runs on this machine, as a text feature."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from featurize.engines.runtime import Runtime
from featurize.errors import InputError, import_extra
from featurize.extractors.hub import SMOLVLM_FAMILIES, family_of, require_transformers
from featurize.extractors.quantization import check_quantization
from featurize.extractors.text.captions import DEFAULT_PROMPT, SENTENCE_TOKENS, Answerer, ModelCaptions, Viewing
from featurize.extractors.text.people import without_invented_people
from featurize.files.cache import remembered
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import cached_model, from_hub, published_config
from featurize.files.model_folders import CONFIG
from featurize.recipe import Added, Recipe

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
# Each new token reads all of the weights, so on a CPU a step costs as much for one clip as for four.
CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 32


class PretrainedCaptions(ModelCaptions):
    """One text for each clip, which a vision-language model writes from `frames` evenly spread frames.

    Without a `prompt` the text is one whole sentence. With one, it is the model's answer, of at most `max_tokens`.
    `per` names a feature, such as `shots`, for a text about each of its rows. `transcript` names a Whisper model, and
    puts what is said before the prompt. A clip whose frames are blank gets a sentence that says so.

    With `check_people`, a sentence that names a person is written again if the model, when asked, sees none. That is on
    for the default model. `method: 1` gives frames to a video model as separate pictures, and lets a model think.
    """

    name = "captioner"
    settings_kept_by_store = ("check_people", "method")

    model: str = DEFAULT_MODEL
    revision: str | None = None
    weights: str | None = None
    check_people: Annotated[bool | None, Added(before=False)] = None
    method: Annotated[Literal[1, 2] | None, Added(before=1)] = None

    def _checks_people(self) -> bool:
        """By default only for the model that the check was measured on."""
        if self.check_people is None:
            return self.model == DEFAULT_MODEL and self.weights is None and not self.prompt
        return self.check_people

    def _method(self) -> int:
        """For SmolVLM the two are the same, and the first keeps its recipe as it was."""
        return self.method or (1 if family_of(self.checkpoint()) in SMOLVLM_FAMILIES else 2)

    def recipe(self) -> Recipe:
        chosen = self.model_copy(update={"check_people": self._checks_people(), "method": self._method()})
        return ModelCaptions.recipe(chosen)

    def batch_size(self, device: str) -> int:
        return CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE

    def checkpoint(self) -> Weights:
        """The model's folder, with its processor. Raises InputError if it cannot be had."""
        require_transformers()
        if self.weights is None and cached_model(self.model, self.revision) is None:
            self._check_family(published_config(self.model, self.revision))
        return from_hub(self.weights or self.model, self.revision, tokenizer=True)

    def load_model(self, runtime: Runtime) -> Answerer:
        from featurize.extractors.text.vision_language import VisionLanguageModel

        weights = self.checkpoint()
        self._check_family(weights.path / CONFIG)
        model = VisionLanguageModel(weights, self.size, runtime, self._method())
        if self.prompt and model.without_special_tokens(self.prompt) != self.prompt:
            raise InputError("The prompt holds one of the model's special tokens, such as <image>. Leave that out.")
        if self.transcript is not None and not model.has_chat_template:
            raise InputError(f"{self.weights or self.model} has no chat template, so it cannot take a transcript.")
        return model

    def _sentences(self, viewing: Viewing, prompts: list[str]) -> list[str]:
        """A clip with speech is not checked for people: its sentence may be about whoever speaks."""
        sentences = dict(enumerate(super()._sentences(viewing, prompts)))
        if self._checks_people():
            silent = {place: sentence for place, sentence in sentences.items() if prompts[place] == DEFAULT_PROMPT}
            sentences |= without_invented_people(viewing, silent, self.max_tokens or SENTENCE_TOKENS)
        return list(sentences.values())

    def _check_family(self, config_path: Path) -> None:
        config = read_json(config_path)
        family = config.get("model_type") if isinstance(config, dict) else None
        if family not in remembered(["image-text-to-text families", version("transformers")], _families):
            raise InputError(
                f"{self.weights or self.model} is a model of type {family}, for which transformers has no"
                " image-text-to-text class. Code that comes with a model is never run. Name another model, or upgrade"
                " transformers."
            )
        check_quantization(config, self.weights or self.model)


def _families() -> list[str]:
    """The types of model that transformers can run on pictures and text. Importing it takes seconds."""
    return list(import_extra("transformers.models.auto.modeling_auto", "hf").MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
