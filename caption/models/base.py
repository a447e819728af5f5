"""The interface of a caption model, which the training loop and the search use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from caption.models.layers.attention import AttentionWeights
from caption.models.layers.inputs import Modality, Normalizer, Preparation, Prepared, Rows
from caption.models.layers.lstm import State
from caption.models.retrieval import Retriever
from caption.models.settings import ModelSettings
from caption.models.vectors import vector_features, vector_width
from caption.text.tokens import Tokenizer
from caption.text.vocabulary import Vocabulary
from featurize import Features, Recipe, Store
from featurize.engines.gpu import prepare_process
from featurize.files.documents import Settings


@dataclass(frozen=True)
class Blueprint:
    """What a run builds its model from. `settings` is an instance of the model's `settings_class`.

    `recipe_here` gives a feature's recipe with the place where its weights are now. It raises InputError if that is
    not known, so only a model that needs those weights calls it.
    """

    settings: Any
    modalities: list[Modality]
    tokenizer: Tokenizer
    words: list[str]
    recipe_here: Callable[[str], Recipe]


class Pretrained(NamedTuple):
    """The pretrained model that a caption model adapts. `hub_name` is None for one that came from a folder."""

    digest: str | None
    hub_name: str | None
    revision: str | None


class Step(NamedTuple):
    """What a model gives for one word of each sentence."""

    hidden: Tensor  # (sentences, hidden), which the model's `logits` turns into word scores
    state: State
    attention: AttentionWeights = AttentionWeights()


class CaptionModel(nn.Module, ABC):
    """Encodes each clip once into a memory, and then writes sentences a word at a time.

    Several sentences may describe one clip. `clip_index`, (sentences,), gives each sentence's clip in the memory.
    A subclass with settings of its own names their class in `settings_class`.
    """

    settings_class: ClassVar[type[Settings]]
    learns_words: ClassVar[bool]  # whether its vocabulary and word vectors come from the training captions
    shows_attention: ClassVar[bool]  # whether it writes whole words, with `Step.attention` for each
    vocabulary: Vocabulary
    embedding: nn.Embedding
    output: nn.Linear
    pretrained: Pretrained | None = None

    # Its inputs

    @classmethod
    @abstractmethod
    def input_widths(cls, store: Store, features: Sequence[str]) -> dict[str, int]:
        """The number of values in a row of each of these features. Without any, it chooses among the store's.

        Raises InputError for features that the model cannot take.
        """

    @classmethod
    @abstractmethod
    def retrieved_width(cls, store: Store, features: Sequence[str]) -> int:
        """The number of values in a row of `retrieved_rows`, where these features retrieve the captions."""

    @abstractmethod
    def retrieved_rows(
        self, retriever: Retriever, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> Features:
        """The training captions nearest to a clip, as the model's last modality."""

    def normalizers(self) -> dict[Modality, Normalizer]:
        """The layers that are given the mean and deviation of the training set's rows."""
        return {}

    # Its weights

    @classmethod
    @abstractmethod
    def build(cls, blueprint: Blueprint) -> Self:
        """The model before any training, with its `vocabulary`."""

    def files_for_other_tools(self, weights: Mapping[str, Tensor], max_words: int) -> dict[str, bytes]:
        """These trained weights in the form that another library loads, by file name. They go into a run's folder."""
        return {}

    # The steps of a search

    @abstractmethod
    def encode(self, inputs: list[Rows]) -> Any:
        """The memory of a batch of clips, from the padded rows of each modality."""

    @abstractmethod
    def initial_state(self, memory: Any, clip_index: Tensor) -> State:
        """The state of each sentence before its first word."""

    @abstractmethod
    def step(self, memory: Any, clip_index: Tensor, state: State, words: Tensor) -> Step:
        """Take in each sentence's previous word, (sentences,)."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """The score of each word of the vocabulary."""

    # Training and decoding

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def trained_parameters(self) -> list[nn.Parameter]:
        """The weights that training changes."""
        return list(self.parameters())

    def prepare_to_train(self, device: str, mixed_precision: bool) -> None:
        """Move to the device, in the form that trains fastest."""
        if device != "cpu":
            prepare_process()
        self.to(device)

    def prepare_to_decode(self, device: str, mixed_precision: bool) -> None:
        """Move to the device, in the form that decodes fastest. The model is not trained after this."""
        self.prepare_to_train(device, mixed_precision)
        self.eval()

    def narrow_type(self) -> torch.dtype:
        """The type of mixed precision on a card. cuDNN's LSTM takes float16 on every card, unlike bfloat16."""
        return torch.float16

    def teacher_force(self, memory: Any, clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """The hidden vector after each of `words[mask]`, where both are (sentences, length).

        A model that can do without this loop overrides it.
        """
        sentences, length = words.shape
        state = self.initial_state(memory, clip_index)
        unfinished = torch.arange(sentences, device=words.device)
        hidden_vectors = []
        flat_positions = []
        for position in range(length):
            continues = mask[unfinished, position]
            unfinished = unfinished[continues]
            state = tuple(part[continues] for part in state)
            hidden, state, _ = self.step(memory, clip_index[unfinished], state, words[unfinished, position])
            hidden_vectors.append(hidden)
            flat_positions.append(unfinished * length + position)
        return torch.cat(hidden_vectors)[torch.cat(flat_positions).argsort()]


class Captioner(CaptionModel):
    """A model that learns from nothing: it normalises its features, and has its own word vectors and output layer."""

    settings_class: ClassVar[type[ModelSettings]] = ModelSettings
    learns_words = True
    shows_attention = True

    def __init__(
        self, modalities: list[Modality], vocabulary_size: int, settings: ModelSettings, output_bias: bool = True
    ) -> None:
        super().__init__()
        self.modalities = modalities
        self.settings = settings
        self.prepare = Preparation(modalities, settings)
        self.embedding = nn.Embedding(vocabulary_size, settings.embedding)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.hidden, vocabulary_size, bias=output_bias)

    @classmethod
    def input_widths(cls, store: Store, features: Sequence[str]) -> dict[str, int]:
        return {name: vector_width(store, name) for name in features or vector_features(store)}

    @classmethod
    def retrieved_width(cls, store: Store, features: Sequence[str]) -> int:
        return sum(vector_width(store, name) for name in features)

    def retrieved_rows(
        self, retriever: Retriever, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> Features:
        return retriever.as_modality(clip_id, features, count)

    def normalizers(self) -> dict[Modality, Normalizer]:
        return dict(zip(self.modalities, self.prepare.normalizers))  # type: ignore[arg-type]

    @classmethod
    def build(cls, blueprint: Blueprint) -> Self:
        model = cls(blueprint.modalities, len(blueprint.words), blueprint.settings)
        model.vocabulary = Vocabulary(blueprint.words)
        return model

    @abstractmethod
    def encode_memory(self, prepared: Prepared) -> Any:
        """Compute all that does not depend on the words. Only the model itself looks into the result."""

    def encode(self, inputs: list[Rows]) -> Any:
        return self.encode_memory(self.prepare(inputs))

    def embed(self, words: Tensor) -> Tensor:
        return self.dropout(self.embedding(words))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))
