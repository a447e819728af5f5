"""A pretrained language model that reads a clip's vision tokens, with LoRA adapters (Hu et al., 2022) to train."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from caption.models import peft_files
from caption.models.base import Blueprint, CaptionModel, Step
from caption.models.language_model import LanguageModel, load_language_model
from caption.models.layers.inputs import Rows
from caption.models.layers.lstm import State
from caption.models.layers.shared_prefix import Cache, Prefix, Trie, read_next_tokens, read_prompts, read_trie
from caption.models.retrieval import Retriever
from caption.models.settings import Share
from caption.text.subwords import Subwords
from caption.text.vocabulary import PAD, START
from featurize import ArrayRow, Features, InputError, Runtime, Store
from featurize.engines.cpu.frozen import with_frozen_products
from featurize.engines.gpu import narrow_type
from featurize.engines.runtime import NetworkSpec
from featurize.errors import import_extra, some
from featurize.extractors.hub import as_module
from featurize.files.documents import Settings
from featurize.traits import traits_of

ADAPTED_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ADAPTER_MARK = ".lora_"  # in the name of each of peft's weights
ADAPTER_SCALE = 2  # LoRA's alpha over its rank
OUTPUT_ROWS_MULTIPLE = 64  # our CPU kernels take a layer whose width is a multiple of this
# The parts of SmolVLM's chat template, and of what its processor puts around a picture.
BEFORE_FRAMES = "User:"
BEFORE_FRAME = "<fake_token_around_image><global-img>"
AFTER_FRAME = "<fake_token_around_image>"
BEFORE_RETRIEVED = "Similar videos show:"
AFTER_RETRIEVED_CAPTION = "\n"
BEFORE_REPLY = "<end_of_utterance>\nAssistant:"
SUBWORDS_PER_RETRIEVED_CAPTION = 16
TRIAL_WORDS = 32


class LoraSettings(Settings):
    """`docs/settings.md` describes each key."""

    rank: Annotated[int, pydantic.Field(gt=0, le=512)] = 16
    prompt: Annotated[str, pydantic.Field(max_length=2000)] = "Caption this video."
    retrieved_dropout: Share = 0


def _holds_tokens(store: Store, feature: str) -> bool:
    return traits_of(store.recipe(feature)).role == "tokens"


def _output_layer(weight: Tensor) -> nn.Linear:
    """With rows of zeros at its end, to fill its width."""
    padded = nn.functional.pad(weight, (0, 0, 0, -len(weight) % OUTPUT_ROWS_MULTIPLE))
    layer = nn.Linear(padded.shape[1], len(padded), bias=False, device="meta")
    layer.weight = nn.Parameter(padded, requires_grad=False)
    return layer


class Lora(CaptionModel):
    """Its words are subwords, and its memory is the prompt's keys and values, which all of a clip's sentences share.

    Its first modality is each frame's tokens. A second one, where there is one, holds retrieved captions as rows of
    subword indices. Its `state_dict` has the adapters alone.
    """

    settings_class = LoraSettings
    learns_words = False
    shows_attention = False
    vocabulary: Subwords
    pretrained_ids: Tensor

    def __init__(self, language_model: LanguageModel, subwords: Subwords, settings: LoraSettings) -> None:
        super().__init__()
        peft = import_extra("peft", "finetune")
        self.settings = settings
        self.vocabulary = subwords
        self.pretrained = language_model.pretrained
        self.opening = (subwords.pretrained.bos_token or "") + BEFORE_FRAMES
        # The prompt's last token is read as the start mark of each sentence, so that it predicts the first word.
        *self.closing_ids, last_id = subwords.ids_of_text(settings.prompt + BEFORE_REPLY)
        ids = torch.tensor(subwords.pretrained_ids)
        self.output = _output_layer(language_model.output.weight.detach()[ids])
        ids[START] = last_id
        self.register_buffer("pretrained_ids", ids, persistent=False)

        config = peft.LoraConfig(
            r=settings.rank, lora_alpha=ADAPTER_SCALE * settings.rank, target_modules=ADAPTED_LAYERS
        )
        self.adapted: Any = peft.LoraModel(language_model.network, config, "default")
        self.in_bfloat16 = False

    @classmethod
    def input_widths(cls, store: Store, features: Sequence[str]) -> dict[str, int]:
        """One feature, whose row is all of a frame's tokens."""
        features = features or [name for name in store.features if _holds_tokens(store, name)]
        if not features:
            raise InputError(
                f"{store.location} has no vision tokens, which fine-tuning needs."
                " Add them with `featurize extract --pipeline finetune`."
            )
        if len(features) > 1:
            raise InputError(
                f"Fine-tuning reads one feature of vision tokens, not {some(features)}. Name it with `features=`."
            )
        (feature,) = features
        if not _holds_tokens(store, feature):
            raise InputError(
                f"{feature} in {store.location} holds no vision tokens, so a language model cannot read it."
                " Add them with `featurize extract --pipeline finetune`, or train another `model=`."
            )
        row_type = store.row_type(feature)
        if not isinstance(row_type, ArrayRow):
            raise InputError(f"No clip in {store.location} has {feature} yet. Extract it first.")
        return {feature: math.prod(row_type.shape)}

    @classmethod
    def retrieved_width(cls, store: Store, features: Sequence[str]) -> int:
        return SUBWORDS_PER_RETRIEVED_CAPTION

    def retrieved_rows(
        self, retriever: Retriever, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> Features:
        """Captions for the prompt, as in SmallCap (Ramos et al., 2023): rows of subword indices, padded with PAD."""
        texts = retriever.texts_of_distinct_clips(clip_id, features, count)
        rows = np.full((len(texts), SUBWORDS_PER_RETRIEVED_CAPTION), PAD, np.float32)
        for row, text in zip(rows, texts):
            encoded = self.vocabulary.encode(self.vocabulary.tokenizer.split(text))[: len(row)]
            row[: len(encoded)] = encoded
        return Features(rows, np.zeros((len(rows), 2)))

    @classmethod
    def build(cls, blueprint: Blueprint) -> Self:
        feature = blueprint.modalities[0].name
        language_model = load_language_model(feature, blueprint.recipe_here(feature))
        return cls(language_model, Subwords(language_model.tokenizer, blueprint.tokenizer), blueprint.settings)

    def files_for_other_tools(self, weights: Mapping[str, Tensor], max_words: int) -> dict[str, bytes]:
        assert self.pretrained
        rank = self.settings.rank
        within_network = {name.removeprefix("adapted.model."): weight for name, weight in weights.items()}
        model_tokens = self.embedding.num_embeddings
        return {
            "adapter_config.json": peft_files.adapter_config(
                self.pretrained, rank, ADAPTER_SCALE * rank, ADAPTED_LAYERS
            ),
            "adapter_model.safetensors": peft_files.adapter_weights(within_network),
            "generation_config.json": peft_files.generation_config(self.vocabulary, model_tokens, max_words),
        }

    @property
    def network(self) -> Any:
        return self.adapted.model

    @property
    def embedding(self) -> nn.Embedding:  # type: ignore[override]
        return self.network.embed_tokens

    def trained_parameters(self) -> list[nn.Parameter]:
        return [weight for name, weight in self.named_parameters() if ADAPTER_MARK in name]

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        return {name: weight for name, weight in super().state_dict(*args, **kwargs).items() if ADAPTER_MARK in name}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if strict and state_dict.keys() != self.state_dict().keys():
            raise RuntimeError("These are not the adapters of this model.")
        return super().load_state_dict(state_dict, strict=False, assign=assign)

    def prepare_to_train(self, device: str, mixed_precision: bool) -> None:
        """With mixed precision the frozen layers take integers on a CPU, and bfloat16 on a GPU. Adapters never do."""
        if mixed_precision:
            self._narrow_frozen_layers(device)  # before they move, so that a card never holds them as float32
        super().prepare_to_train(device, mixed_precision)

    def _narrow_frozen_layers(self, device: str) -> None:
        linears = {name: layer for name, layer in self.network.named_modules() if isinstance(layer, nn.Linear)}
        frozen = [layer for name, layer in linears.items() if ADAPTER_MARK not in name]
        if device == "cpu":
            with_frozen_products(frozen, fewest_bits=8)
            with_frozen_products([self.output], fewest_bits=16)  # its gradient has many small values
        elif narrow_type(device) is torch.bfloat16:
            self.in_bfloat16 = True
            nn.ModuleList([*frozen, self.output]).bfloat16()

    def prepare_to_decode(self, device: str, mixed_precision: bool) -> None:
        """The adapters are merged into their layers."""
        self.adapted.merge_and_unload()
        self.requires_grad_(False).eval()
        if device == "cpu":
            runtime = Runtime(device, "fast" if mixed_precision else "exact", label="the language model")
            runtime.load_in_place(self._as_network())
        else:
            self.prepare_to_train(device, mixed_precision)

    def narrow_type(self) -> torch.dtype:
        return narrow_type(self.device)

    def _as_network(self) -> "NetworkSpec":
        """From words to the logits after them, which is what the engines are tried on."""

        def forward(words: Tensor) -> Tensor:
            return self.logits(self.network(inputs_embeds=self._embed(words)).last_hidden_state[:, -1])

        digest = hashlib.sha256()
        for weight in self.parameters():
            digest.update(weight.numpy().data)
        module = as_module(self, forward)
        words = len(self.pretrained_ids)
        return NetworkSpec(lambda: module, digest.hexdigest(), (TRIAL_WORDS,), vocabulary_size=words)

    def encode(self, inputs: list[Rows]) -> Prefix:
        prompts = [self._prompt(inputs, clip) for clip in range(len(inputs[0].mask))]
        with self._autocast():
            return read_prompts(self.network, prompts)

    def initial_state(self, memory: Prefix, clip_index: Tensor) -> State:
        """Each sentence's words so far, then each layer's keys, then each layer's values."""
        _, heads, _, head_size = memory.keys[0].shape
        empty_cache = torch.zeros(len(clip_index), heads, 0, head_size, device=self.device)
        no_words = clip_index.new_zeros(len(clip_index), 0)
        return (no_words, *[empty_cache] * (2 * len(memory.keys)))

    def step(self, memory: Prefix, clip_index: Tensor, state: State, words: Tensor) -> Step:
        """Sentences that are the same so far, as many samples are, are computed once."""
        earlier_words, *cached = state
        sentences = torch.cat([earlier_words, words[:, None]], 1)
        distinct, which = torch.cat([clip_index[:, None], sentences], 1).unique(dim=0, return_inverse=True)
        rows = torch.arange(len(which), device=self.device)
        examples = which.new_zeros(len(distinct)).scatter_reduce(0, which, rows, "amax")
        cached = [part.index_select(0, examples) for part in cached]
        layers = len(memory.keys)
        cache = Cache(cached[:layers], cached[layers:])
        with self._autocast():
            hidden, cache = read_next_tokens(self.network, memory, distinct[:, 0], cache, self._embed(distinct[:, -1]))
        cached = [part.index_select(0, which) for part in cache.keys + cache.values]
        return Step(hidden[which], (sentences, *cached))

    def teacher_force(self, memory: Prefix, clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        trie = Trie.of(clip_index, words, mask, len(memory.mask))
        with self._autocast():
            return read_trie(self.network, memory, trie, self._embed(trie.words)).index_select(0, trie.node_of_word)

    def logits(self, hidden: Tensor) -> Tensor:
        with self._autocast():
            return self.output(hidden)[:, : len(self.pretrained_ids)]

    def _autocast(self) -> torch.autocast:
        """It also overrides a caller's float16, in which a language model's largest activations may overflow."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bfloat16)

    def _embed(self, words: Tensor) -> Tensor:
        return self.embedding(self.pretrained_ids[words])

    def _embed_ids(self, ids: list[int]) -> Tensor:
        return self.embedding(torch.tensor(ids, device=self.device))

    def _embed_text(self, text: str) -> Tensor:
        return self._embed_ids(self.vocabulary.ids_of_text(text))

    def _prompt(self, inputs: list[Rows], clip: int) -> Tensor:
        """The embeddings of one clip's prompt, (tokens, width)."""
        frames, *retrieved = (rows.values[clip, rows.mask[clip]] for rows in inputs)
        parts = [self._embed_text(self.opening)]
        for frame in frames:
            tokens = frame.view(-1, self.embedding.embedding_dim)
            parts += [self._embed_text(BEFORE_FRAME), tokens, self._embed_text(AFTER_FRAME)]
        is_dropped = self.training and bool(torch.rand(()) < self.settings.retrieved_dropout)
        if retrieved and not is_dropped:
            parts.append(self._embed_text(BEFORE_RETRIEVED))
            for caption in retrieved[0].long():
                parts += [self._embed(caption[caption != PAD]), self._embed_text(AFTER_RETRIEVED_CAPTION)]
        return torch.cat([*parts, self._embed_ids(self.closing_ids)])
