"""Turn frames and prompts into a vision-language model's inputs, with its own processor and chat template."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurize.errors import InputError
from featurize.extractors.hub import load_config
from featurize.extractors.hub_preprocessors import load_processor
from featurize.extractors.vision_tokens import SMOLVLM_FAMILIES
from featurize.files.downloads import Weights


class Prompter:
    """For frames of `size` by `size` pixels. Raises InputError for a processor that cannot be loaded."""

    def __init__(self, weights: Weights, size: int) -> None:
        self.size = size
        self.processor = load_processor(weights)
        self.config = load_config(weights)
        self.has_chat_template = bool(getattr(self.processor, "chat_template", None))
        self._image_options = {}
        if self.config.model_type in SMOLVLM_FAMILIES:
            self._image_options = _whole_frame_options(self.processor, self.config, size)
        self.tokenizer = self.processor.tokenizer
        self.tokenizer.padding_side = "left"  # so that each answer follows its prompt directly
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token

    def chat_text(self, frames: int, prompt: str) -> str:
        """One turn of the user: the frames as pictures, and then the prompt."""
        content = [*[{"type": "image"} for _ in range(frames)], {"type": "text", "text": prompt}]
        conversation = [{"role": "user", "content": content}]
        return str(self.processor.apply_chat_template(conversation, add_generation_prompt=True, tokenize=False))

    def needs_start_token(self, chat_text: str) -> bool:
        return not (self.tokenizer.bos_token and chat_text.startswith(self.tokenizer.bos_token))

    def frame_ids(self) -> list[int]:
        """The tokens that the processor puts in place of one frame's mark."""
        frame = np.zeros((self.size, self.size, 3), np.uint8)
        options = {"add_special_tokens": False, "return_tensors": "pt", **self._image_options}
        return self.processor(text=[self.processor.image_token], images=[[frame]], **options).input_ids[0].tolist()

    def inputs(self, clips: np.ndarray, prompts: Sequence[str]) -> Any:
        """A model without a chat template takes one picture, so it gets the middle frame."""
        if not self.has_chat_template:
            middles = list(clips[:, clips.shape[1] // 2])
            return self.processor(images=middles, text=list(prompts) if any(prompts) else None, return_tensors="pt")
        texts = [self.chat_text(clips.shape[1], prompt) for prompt in prompts]
        text_options = {} if self.needs_start_token(texts[0]) else {"add_special_tokens": False}
        images = [list(frames) for frames in clips]
        return self.processor(
            text=texts, images=images, padding=True, return_tensors="pt", **text_options, **self._image_options
        )


def _whole_frame_options(processor: Any, config: Any, size: int) -> dict[str, Any]:
    """SmolVLM would cut a frame into as many as 17 tiles. A frame below the tower's own size gives fewer tokens."""
    options: dict[str, Any] = {"do_image_splitting": False, "do_resize": False}
    if size >= config.vision_config.image_size:
        return options
    pixels_per_token = config.vision_config.patch_size * config.scale_factor
    if size % pixels_per_token:
        raise InputError(f"For this model, the frames' size must be a multiple of {pixels_per_token}, not {size}.")
    processor.image_seq_len = (size // pixels_per_token) ** 2
    return options | {"max_image_size": {"longest_edge": size}}
