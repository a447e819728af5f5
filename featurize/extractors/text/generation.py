"""Write with any image-text-to-text model, through transformers' own `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from featurize.engines.pytorch import check_finite
from featurize.engines.runtime import NetworkSpec, Runtime
from featurize.extractors.hub import as_module, is_quantized, load_pretrained
from featurize.extractors.text.processor import THINKING, Prompter
from featurize.files.cache import key_of
from featurize.files.downloads import Weights

MODEL_CLASS = "AutoModelForImageTextToText"


class TransformersWriter:
    """A `Writer`. Raises InputError for a model whose weights or processor cannot be loaded."""

    def __init__(self, weights: Weights, size: int, runtime: Runtime, method: int = 2) -> None:
        self.prompter = Prompter(weights, size, method)
        self.has_chat_template = self.prompter.has_chat_template
        tokenizer = self.prompter.tokenizer
        self.special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        # The other engines, and rounding, would take a quantised layer's integers for its weights.
        own_runtime = Runtime(runtime.device, "exact", "torch") if is_quantized(weights) else runtime
        self.model = load_pretrained(MODEL_CLASS, weights, own_runtime.weight_type(), stays_quantized=True)
        search = self.model.generation_config
        end_ids = np.atleast_1d(search.eos_token_id).tolist()
        self.end_ids = {*end_ids, tokenizer.eos_token_id, tokenizer.pad_token_id}
        thinking_id = tokenizer.get_added_vocab().get(THINKING)
        if thinking_id is not None and not self.prompter.may_think:  # some begin to think whatever they are told
            search.suppress_tokens = [*(search.suppress_tokens or ()), thinking_id]
        on_trial = as_module(self.model, self._first_logits)
        spec = NetworkSpec(lambda: on_trial, key_of(weights.digest), (1, size, size, 3))
        self.engine = own_runtime.load_in_place(spec)
        if own_runtime is not runtime:
            runtime.used.extend(own_runtime.used)

    def _first_logits(self, clips: torch.Tensor) -> torch.Tensor:
        """What the engines are tried on. Its pixels are from -1 to 1."""
        inputs = self.prompter.inputs((127.5 * (clips + 1)).byte().cpu().numpy(), [""] * len(clips))
        return self._generate(inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True).logits[0]

    def _generate(self, inputs: Any, **options: Any) -> Any:
        device = self.model.device
        on_device = {key: value.to(device) if torch.is_tensor(value) else value for key, value in inputs.items()}
        return self.model.generate(**on_device, do_sample=False, num_beams=1, **options)

    def decode(self, token_ids: list[int]) -> str:
        return str(self.prompter.tokenizer.decode(token_ids, skip_special_tokens=True))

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
        if not self.has_chat_template and len(set(prompts)) > 1:  # such models know nothing of padding
            alone = [(clips[index : index + 1], [prompt]) for index, prompt in enumerate(prompts)]
            return [self.write(*request, max_tokens, is_enough, no_repeat_ngram_size)[0] for request in alone]
        inputs = self.prompter.inputs(clips, prompts, seconds)
        search = {"no_repeat_ngram_size": no_repeat_ngram_size} if no_repeat_ngram_size else {}
        return self.engine.run_checked(lambda: self._new_tokens(inputs, is_enough, max_new_tokens=max_tokens, **search))

    def _new_tokens(self, inputs: Any, is_enough: Callable[[list[int]], bool], **search: int) -> list[list[int]]:
        first = 0  # where the new tokens begin. Steps cannot be counted: on Apple's GPU the last one is taken back

        def are_done(sequences: torch.Tensor, *scores: Any, **options: Any) -> torch.Tensor:
            """transformers calls this once for each new token."""
            nonlocal first
            first = first or sequences.shape[1] - 1
            return torch.tensor([is_enough(ids) for ids in sequences[:, first:].tolist()], device=sequences.device)

        sequences = self._generate(
            inputs, stopping_criteria=[are_done], logits_processor=[_checked], return_dict_in_generate=False, **search
        )
        return sequences[:, first:].tolist()


def _checked(sequences: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """A forbidden token scores minus infinity, so the best score tells of an overflow. One NaN makes it NaN."""
    check_finite(scores.amax(-1))
    return scores
