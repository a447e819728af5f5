"""Write with SmolVLM, the default model, without importing transformers. That would double the time of one caption.

transformers reads the model's files once, and the cache keeps what it made of them.
"""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from featurize.engines.pytorch import check_finite
from featurize.engines.runtime import NetworkSpec, Normalization, Runtime
from featurize.extractors.checkpoints import load_state, read_model_state
from featurize.extractors.encoder_layers import ACTIVATIONS, Table, encoder_sizes
from featurize.extractors.hub import import_transformers, is_quantized
from featurize.extractors.hub_preprocessors import quick_tokenizer, settings_key
from featurize.extractors.text.processor import Prompter
from featurize.extractors.text.smolvlm_network import Context, Llama, LlamaSizes, VisionSizes, VisionTower
from featurize.files.cache import key_of, remembered
from featurize.files.downloads import Weights

PROMPT_MARK = " Where the prompt goes \n"  # a template that trims its prompt does not give this back
# Of generation_config.json: what `write` obeys, and what greedy search has no use for.
KNOWN_SETTINGS = {
    *("eos_token_id", "suppress_tokens", "bos_token_id", "pad_token_id", "use_cache", "max_length", "max_new_tokens"),
    *("do_sample", "temperature", "top_k", "top_p", "output_attentions", "output_hidden_states"),
    *("_from_model_config", "transformers_version"),
}
TRIAL_TOKENS = 64
VISION_PREFIXES = ("model.vision_model.", "embeddings.", "model.connector.modality_projection.")


class Facts(TypedDict):
    """`frame_ids` stand for one frame in a prompt. Of them, each `image_id` is replaced by one of its tokens."""

    vision: VisionSizes
    llama: LlamaSizes
    mean: list[float]
    std: list[float]
    image_id: int
    frame_ids: list[int]
    end_ids: list[int]
    suppressed_ids: list[int]


def vision_sizes(config: Any) -> VisionSizes:
    """From the whole model's config."""
    vision = config.vision_config
    return VisionSizes(
        encoder=encoder_sizes(vision),
        image_size=vision.image_size,
        patch_size=vision.patch_size,
        scale_factor=config.scale_factor,
    )


def load_vision_tower(
    weights: Weights, sizes: VisionSizes, token_width: int, dtype: torch.dtype = torch.float32
) -> VisionTower:
    return _with_weights(lambda: VisionTower(sizes, token_width), weights, VISION_PREFIXES, dtype)


def _read_facts(weights: Weights, prompter: Prompter, size: int) -> Facts | bool:
    """False for a model that has something which only transformers can run."""
    transformers = import_transformers()
    config = prompter.config
    text = config.text_config
    vision = config.vision_config
    if not (weights.path / "generation_config.json").is_file() or text.model_type != "llama":
        return False
    search = transformers.GenerationConfig.from_pretrained(weights.path).to_diff_dict()
    pictures = prompter.processor.image_processor
    is_plain = [
        text.hidden_act == "silu" and not (text.attention_bias or text.mlp_bias or config.tie_word_embeddings),
        text.rope_parameters["rope_type"] == "default",
        vision.hidden_act in ACTIVATIONS and size <= vision.image_size,
        pictures.do_normalize and pictures.do_rescale and math.isclose(pictures.rescale_factor, 1 / 255),
        search.keys() <= KNOWN_SETTINGS and "eos_token_id" in search,
        prompter.has_chat_template and hasattr(prompter.tokenizer, "backend_tokenizer"),
    ]
    if not all(is_plain):
        return False
    _, *after_prompt = prompter.chat_text(1, PROMPT_MARK).split(PROMPT_MARK)
    if len(after_prompt) != 1 or prompter.processor.image_token in after_prompt[0]:  # the frames must come first
        return False
    llama: Any = {key: getattr(text, key) for key in LlamaSizes.__annotations__ if key != "rope_theta"}
    return Facts(
        vision=vision_sizes(config),
        llama=llama | {"rope_theta": text.rope_parameters["rope_theta"]},
        mean=list(pictures.image_mean),
        std=list(pictures.image_std),
        image_id=config.image_token_id,
        frame_ids=prompter.frame_ids(),
        end_ids=np.atleast_1d(search["eos_token_id"]).tolist(),
        suppressed_ids=search.get("suppress_tokens", []),
    )


def load_smolvlm(weights: Weights, size: int, runtime: Runtime) -> "SmolVlmWriter | None":
    """None for a model of its family that only transformers can run."""
    if is_quantized(weights):
        return None
    prompter = functools.cache(lambda: Prompter(weights, size))
    facts = remembered(["smolvlm", settings_key(weights), size], lambda: _read_facts(weights, prompter(), size))
    return SmolVlmWriter(weights, facts, prompter, size, runtime) if facts else None


def _with_weights(
    create: Callable[[], nn.Module], weights: Weights, prefixes: Sequence[str], dtype: torch.dtype
) -> Any:
    state = {}
    for name, tensor in read_model_state(weights).items():
        state[functools.reduce(str.removeprefix, prefixes, name)] = tensor
    with torch.device("meta"):
        network = create()
    for layer in network.modules():
        if isinstance(layer, nn.Linear | Table):  # nearly all of the weights
            layer.to(dtype)
    return load_state(network, state, weights.path)


class SmolVlmWriter:
    """A `Writer` on our own layers."""

    has_chat_template = True

    def __init__(
        self, weights: Weights, facts: Facts, prompter: Callable[[], Prompter], size: int, runtime: Runtime
    ) -> None:
        self.facts = facts
        self.prompter = prompter
        self.settings_key = settings_key(weights)
        self.tokenizer = quick_tokenizer(weights)
        added_tokens = self.tokenizer.get_added_tokens_decoder().values()
        self.special_tokens = [token.content for token in added_tokens if token.special]
        self.end_ids = set(facts["end_ids"])
        self._last = threading.local()  # `seen` is each thread's last context, with where each clip's frames end

        def vision_tower() -> nn.Module:
            return load_vision_tower(weights, facts["vision"], facts["llama"]["hidden_size"], runtime.weight_type())

        def llama() -> nn.Module:
            return _with_weights(lambda: Llama(facts["llama"]), weights, ["model.text_model."], runtime.weight_type())

        digest = weights.digest
        normalization = Normalization.of_unit_range(facts["mean"], facts["std"])
        self.see = runtime.load_in_place(
            NetworkSpec(vision_tower, key_of("sees", digest), (size, size, 3), normalization, part="vision tower")
        )
        self.language = runtime.load_in_place(
            NetworkSpec(
                llama,
                key_of("writes", digest),
                (TRIAL_TOKENS,),
                vocabulary_size=facts["llama"]["vocab_size"],
                part="language model",
            )
        )

    def decode(self, token_ids: list[int]) -> str:
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=True))

    def write(
        self,
        clips: np.ndarray,
        prompts: Sequence[str],
        max_tokens: int,
        is_enough: Callable[[list[int]], bool],
        no_repeat_ngram_size: int = 0,
        seconds: Sequence[float] | None = None,
        again: Sequence[int] | None = None,
    ) -> list[list[int]]:
        prompt_ids = self._prompt_ids(clips.shape[1], prompts)
        if again is None:
            self._last.seen = None  # which frees its memory for this batch
            frame_tokens = torch.from_numpy(self.see(clips.reshape(-1, *clips.shape[2:]))).to(self.language.device)
            begin = functools.partial(self._begin, frame_tokens, prompt_ids, max_tokens)
        else:
            begin = functools.partial(self._begin_again, list(again), prompt_ids, max_tokens)
        return self.language.run_checked(
            lambda: self._search(*begin(), prompt_ids, max_tokens, is_enough, no_repeat_ngram_size)
        )

    def _begin(self, frame_tokens: Tensor, prompt_ids: list[list[int]], max_tokens: int) -> tuple[Tensor, Context]:
        """The embeddings of the prompts with their frames, and an empty context."""
        llama: Any = self.language.module
        tokens, is_token = _padded_on_the_left(prompt_ids, self.language.device)
        states = llama.embed_tokens(tokens).float()  # the layers add to these, so 16 bits would lose too much
        states[is_token & (tokens == self.facts["image_id"])] = frame_tokens.flatten(0, 1)
        context = Context(nn.functional.pad(is_token, (0, max_tokens), value=True))
        self._last.seen = (context, [tokens.shape[1] - len(self._after_frames(ids)) for ids in prompt_ids])
        return states, context

    def _begin_again(self, rows: list[int], prompt_ids: list[list[int]], max_tokens: int) -> tuple[Tensor, Context]:
        """The embeddings of what follows the frames, and a context that has read the frames already."""
        llama: Any = self.language.module
        context, frames_ends = self._last.seen
        tokens, is_token = _padded_on_the_left([self._after_frames(ids) for ids in prompt_ids], self.language.device)
        is_next_token = nn.functional.pad(is_token, (0, max_tokens), value=True)
        branch = context.branch(rows, [frames_ends[row] for row in rows], is_next_token)
        return llama.embed_tokens(tokens).float(), branch

    def _after_frames(self, ids: list[int]) -> list[int]:
        return ids[len(ids) - ids[::-1].index(self.facts["image_id"]) :]

    def _search(
        self,
        states: Tensor,
        context: Context,
        prompt_ids: list[list[int]],
        max_tokens: int,
        is_enough: Callable[[list[int]], bool],
        no_repeat_ngram_size: int,
    ) -> list[list[int]]:
        llama: Any = self.language.module
        answers: list[list[int]] = [[] for _ in prompt_ids]
        unfinished = set(range(len(prompt_ids)))
        for _ in range(max_tokens):
            logits = llama.read(states, context).float()
            check_finite(logits)
            logits[:, self.facts["suppressed_ids"]] = -math.inf
            if no_repeat_ngram_size:
                for clip in unfinished:
                    logits[clip, _repeating(prompt_ids[clip] + answers[clip], no_repeat_ngram_size)] = -math.inf
            best = logits.argmax(1)
            for clip, token in enumerate(best.tolist()):
                if clip in unfinished:
                    answers[clip].append(token)
                    if token in self.end_ids or is_enough(answers[clip]):
                        unfinished.remove(clip)
            if not unfinished:
                break
            states = llama.embed_tokens(best[:, None]).float()
        return answers

    def _prompt_ids(self, frames: int, prompts: Sequence[str]) -> list[list[int]]:
        def read_template() -> tuple[str, bool]:
            text = self.prompter().chat_text(frames, PROMPT_MARK)
            return text, self.prompter().needs_start_token(text)

        template, needs_start_token = remembered(["chat template", self.settings_key, frames], read_template)
        all_ids = []
        for prompt in prompts:
            ids: list[int] = []
            text = template.replace(PROMPT_MARK, prompt)
            for token in self.tokenizer.encode(text, add_special_tokens=needs_start_token).ids:
                ids += self.facts["frame_ids"] if token == self.facts["image_id"] else [token]
            all_ids.append(ids)
        return all_ids


def _padded_on_the_left(sequences: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The tokens as (batch, length), and which of them are no padding."""
    length = max(map(len, sequences))
    tokens = torch.tensor([[-1] * (length - len(ids)) + ids for ids in sequences], device=device)
    return tokens.clamp(min=0), tokens >= 0


def _repeating(ids: list[int], run_length: int) -> list[int]:
    """The next tokens with which `ids` would end in a run of this length that they have already."""
    ending = ids[len(ids) - run_length + 1 :]
    runs = (ids[start : start + run_length] for start in range(len(ids) - run_length + 1))
    return [run[-1] for run in runs if run[:-1] == ending]
