"""Turn frames and prompts into a vision-language model's inputs, with its own processor and chat template."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurize.errors import InputError, import_extra
from featurize.extractors.hub import SMOLVLM_FAMILIES, load_config
from featurize.extractors.hub_preprocessors import load_processor
from featurize.extractors.text.captions import DEFAULT_PROMPT
from featurize.files.downloads import Weights

THINKING = "<think>"
END_OF_THINKING = "</think>"
TICKS_PER_SECOND = 1000  # a processor takes a frame's time as its number at some rate
FAMILIES_WITH_WRITTEN_TIMES = ("gemma3", "gemma3n")  # these see a video as pictures, each after its time
# These video models are published without a chat template.
VIDEO_LLAVA_TURN = "USER: {video}\n{prompt} ASSISTANT:"
INSTRUCTBLIP_VIDEO_FRAMES = 4


class Prompter:
    """For frames of `size` by `size` pixels. Raises InputError for a processor that cannot be loaded.

    A model with a video processor gets its frames as a video, with their times, and one that thinks is told not to.
    `method` 1 does neither, for features that were begun so. SmolVLM always gets plain pictures.
    """

    def __init__(self, weights: Weights, size: int, method: int = 2) -> None:
        self.size = size
        self.processor = load_processor(weights)
        self.config = load_config(weights)
        self.has_chat_template = bool(getattr(self.processor, "chat_template", None))
        is_smolvlm = self.config.model_type in SMOLVLM_FAMILIES
        self._image_options = _whole_frame_options(self.processor, self.config, size) if is_smolvlm else {}
        self.tokenizer = self.processor.tokenizer
        self.tokenizer.padding_side = "left"  # so that each answer follows its prompt directly
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        self.may_think = method == 1
        self._writes_times = method > 1 and self.config.model_type in FAMILIES_WITH_WRITTEN_TIMES
        self._family = self.config.model_type if method > 1 else None
        self._takes_video = method > 1 and not is_smolvlm and self._has_place_for_a_video()

    def _has_place_for_a_video(self) -> bool:
        if not (self.has_chat_template and getattr(self.processor, "video_processor", None)):
            return False
        return self._turn([{"type": "video"}], "a") != self._turn([], "a")

    def chat_text(self, frames: int, prompt: str) -> str:
        """One turn of the user: the frames as pictures, and then the prompt."""
        return self._turn([{"type": "image"} for _ in range(frames)], prompt)

    def _turn(self, shown: list[dict[str, str]], prompt: str) -> str:
        conversation = [{"role": "user", "content": [*shown, {"type": "text", "text": prompt}]}]
        options = {} if self.may_think else {"enable_thinking": False}
        text = self.processor.apply_chat_template(conversation, add_generation_prompt=True, tokenize=False, **options)
        if not self.may_think and text.rstrip().endswith(THINKING):  # a template without that switch
            return f"{text}\n{END_OF_THINKING}\n\n"
        return str(text)

    def _timed_chat_text(self, times: np.ndarray, prompt: str) -> str:
        shown = []
        for second in times:
            shown += [{"type": "text", "text": f"Frame at {second:.1f} s:"}, {"type": "image"}]
        return self._turn(shown, prompt)

    def needs_start_token(self, chat_text: str) -> bool:
        return not (self.tokenizer.bos_token and chat_text.startswith(self.tokenizer.bos_token))

    def frame_ids(self) -> list[int]:
        """The tokens that the processor puts in place of one frame's mark."""
        frame = np.zeros((self.size, self.size, 3), np.uint8)
        options = {"add_special_tokens": False, "return_tensors": "pt", **self._image_options}
        return self.processor(text=[self.processor.image_token], images=[[frame]], **options).input_ids[0].tolist()

    def inputs(self, clips: np.ndarray, prompts: Sequence[str], seconds: Sequence[float] | None = None) -> Any:
        """`seconds` has each clip's length, by default a second for each frame."""
        frames = clips.shape[1]
        if not self.has_chat_template:
            return self._inputs_without_template(clips, prompts)
        lengths = [frames] * len(clips) if seconds is None else seconds
        shown: dict[str, Any] = {"images": [list(clip) for clip in clips], **self._image_options}
        if self._takes_video and frames > 1:
            texts = [self._turn([{"type": "video"}], prompt) for prompt in prompts]
            metadata = [self._video_metadata(frames, length) for length in lengths]
            shown = {"videos": list(clips), "video_metadata": metadata, "do_sample_frames": False}
        elif self._writes_times and frames > 1:
            all_times = [_frame_times(frames, length) for length in lengths]
            texts = [self._timed_chat_text(times, prompt) for times, prompt in zip(all_times, prompts)]
        else:
            texts = [self.chat_text(frames, prompt) for prompt in prompts]
        text_options = {} if self.needs_start_token(texts[0]) else {"add_special_tokens": False}
        return self.processor(text=texts, padding=True, return_tensors="pt", **text_options, **shown)

    def _inputs_without_template(self, clips: np.ndarray, prompts: Sequence[str]) -> Any:
        """A video model gets a video and a question. Any other takes one picture, so it gets the middle frame."""
        frames = clips.shape[1]
        questions = [prompt or DEFAULT_PROMPT for prompt in prompts]
        if self._family == "video_llava":
            texts = [VIDEO_LLAVA_TURN.format(video=self.processor.video_token, prompt=own) for own in questions]
            return self.processor(text=texts, videos=list(clips), return_tensors="pt")
        if self._family == "instructblipvideo":
            chosen = _frame_times(INSTRUCTBLIP_VIDEO_FRAMES, frames).astype(int)
            return self.processor(images=list(clips[:, chosen]), text=questions, return_tensors="pt")
        middles = list(clips[:, frames // 2])
        return self.processor(images=middles, text=list(prompts) if any(prompts) else None, return_tensors="pt")

    def _video_metadata(self, frames: int, seconds: float) -> Any:
        ticks = max(frames, round(seconds * TICKS_PER_SECOND))
        return import_extra("transformers.video_utils", "hf").VideoMetadata(
            total_num_frames=ticks,
            fps=TICKS_PER_SECOND,
            width=self.size,
            height=self.size,
            duration=ticks / TICKS_PER_SECOND,
            frames_indices=_frame_times(frames, ticks).astype(int).tolist(),
        )


def _frame_times(frames: int, length: float) -> np.ndarray:
    """Each frame is from the centre of its part of the clip."""
    return (np.arange(frames) + 0.5) * length / frames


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
