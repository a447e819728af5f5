"""The interface of a caption model, which the training loop and the search use."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from caption.models.layers.attention import AttentionWeights
from caption.models.layers.inputs import Modality, Preparation, Prepared, Rows
from caption.models.layers.lstm import State
from caption.models.settings import ModelSettings
from featurize.files.documents import Settings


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
    embedding: nn.Embedding
    output: nn.Linear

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

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def trained_parameters(self) -> list[nn.Parameter]:
        """The weights that training changes."""
        return list(self.parameters())

    def prepare_to_train(self, device: str, mixed_precision: bool) -> None:
        """Move to the device, in the form that trains fastest."""
        self.to(device)

    def prepare_to_decode(self, device: str, mixed_precision: bool) -> None:
        """Move to the device, in the form that decodes fastest. The model is not trained after this."""
        self.to(device).eval()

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

    @abstractmethod
    def encode_memory(self, prepared: Prepared) -> Any:
        """Compute all that does not depend on the words. Only the model itself looks into the result."""

    def encode(self, inputs: list[Rows]) -> Any:
        return self.encode_memory(self.prepare(inputs))

    def embed(self, words: Tensor) -> Tensor:
        return self.dropout(self.embedding(words))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))
