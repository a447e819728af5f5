"""Write with any image-text-to-text model, through transformers' own `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from featurize.engines.runtime import NetworkSpec, Runtime
from featurize.extractors.hub import as_module, load_pretrained
from featurize.extractors.text.processor import Prompter
from featurize.files.cache import key_of
from featurize.files.downloads import Weights


class TransformersWriter:
    """A `Writer`. Raises InputError for a model whose weights or processor cannot be loaded."""

    def __init__(self, weights: Weights, size: int, runtime: Runtime) -> None:
        self.prompter = Prompter(weights, size)
        self.has_chat_template = self.prompter.has_chat_template
        tokenizer = self.prompter.tokenizer
        self.special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self.model = load_pretrained("AutoModelForImageTextToText", weights)
        end_ids = np.atleast_1d(self.model.generation_config.eos_token_id).tolist()
        self.end_ids = {*end_ids, tokenizer.eos_token_id, tokenizer.pad_token_id}
        on_trial = as_module(self.model, self._first_logits)
        self.engine = runtime.load_in_place(NetworkSpec(lambda: on_trial, key_of(weights.digest), (1, size, size, 3)))

    def _first_logits(self, clips: torch.Tensor) -> torch.Tensor:
        """What the engines are tried on. Its pixels are from -1 to 1."""
        inputs = self.prompter.inputs((127.5 * (clips + 1)).byte().numpy(), [""] * len(clips))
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
    ) -> list[list[int]]:
        if not self.has_chat_template and len(set(prompts)) > 1:  # such models know nothing of padding
            alone = [(clips[index : index + 1], [prompt]) for index, prompt in enumerate(prompts)]
            return [self.write(*request, max_tokens, is_enough, no_repeat_ngram_size)[0] for request in alone]
        steps = 0

        def are_done(sequences: torch.Tensor, *scores: Any, **options: Any) -> torch.Tensor:
            """transformers calls this once for each new token."""
            nonlocal steps
            steps += 1
            return torch.tensor([is_enough(ids) for ids in sequences[:, -steps:].tolist()], device=sequences.device)

        search = {"no_repeat_ngram_size": no_repeat_ngram_size} if no_repeat_ngram_size else {}
        with self.engine.running():
            sequences = self._generate(
                self.prompter.inputs(clips, prompts),
                max_new_tokens=max_tokens,
                stopping_criteria=[are_done],
                return_dict_in_generate=False,
                **search,
            )
        return sequences[:, -steps:].tolist()
