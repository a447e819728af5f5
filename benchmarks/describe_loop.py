"""Caption a folder of videos as the documentation of transformers does: one at a time, in float32, on all cores.

    python benchmarks/describe_loop.py VIDEOS OUT.json [--model NAME] [--frames N] [--size PIXELS] ...

The frames come from featurize's decoder, so that the captions can be compared with those of `caption describe`.
The loop does not stop at the end of the first sentence, so give both the same --prompt for equal work.
"""

import argparse
import json
import time
from pathlib import Path

import transformers

import featurize
from featurize.extractors.text.captioner import PretrainedCaptions
from featurize.extractors.text.captions import DEFAULT_PROMPT, SENTENCE_TOKENS
from featurize.media.decode import decode_items


def main() -> None:
    default = PretrainedCaptions()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default=default.model, help="One of the SmolVLM family.")
    parser.add_argument("--frames", type=int, default=default.frames)
    parser.add_argument("--size", type=int, default=default.size)
    parser.add_argument("--prompt", default=DEFAULT_PROMPT)
    parser.add_argument("--max-tokens", type=int, default=SENTENCE_TOKENS)
    options = parser.parse_args()

    extractor = PretrainedCaptions(model=options.model, frames=options.frames, size=options.size)
    folder = extractor.checkpoint().path
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    pixels_per_token = model.config.vision_config.patch_size * model.config.scale_factor
    processor.image_seq_len = (options.size // pixels_per_token) ** 2
    whole_frames = {"do_image_splitting": False, "do_resize": False, "max_image_size": {"longest_edge": options.size}}
    content = [*[{"type": "image"}] * options.frames, {"type": "text", "text": options.prompt}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    results = []
    for path in sorted(options.videos.iterdir()):
        started = time.perf_counter()
        ((_, item),) = decode_items(featurize.Clip(path.stem, str(path)), {"frames": extractor.needs()})
        inputs = processor(text=text, images=[list(item.data)], return_tensors="pt", **whole_frames)
        (ids,) = model.generate(**inputs, do_sample=False, max_new_tokens=options.max_tokens)
        caption = processor.decode(ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
        results.append({"image_id": path.stem, "caption": caption, "seconds": time.perf_counter() - started})
        options.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
