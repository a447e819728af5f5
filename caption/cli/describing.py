"""`caption describe`."""

from pathlib import Path
from typing import Any

import click

import caption
from caption.cli import writing
from caption.cli.options import PATH, weights_option
from caption.cli.writing import TEXT_FORMAT, Destination
from featurize.cli.computing import compute_options, options_of
from featurize.cli.console import overwrite_option
from featurize.cli.sources import ClipSource, clip_options
from featurize.exchange.subtitles import SUBTITLE_FORMATS

MAX_SUBTITLE_SECONDS = 15
FORMATS = (TEXT_FORMAT, *writing.FORMATS)


def _default_format(out: str | None, timed: bool, several: bool) -> str:
    if out is None:
        return "srt" if timed and not several else TEXT_FORMAT
    if Path(out).suffix.lower() == f".{TEXT_FORMAT}":
        return TEXT_FORMAT
    return writing.default_format(out, timed)


@click.command()
@clip_options
@click.option(
    "--model",
    metavar="NAME|RUN",
    help="An image-text-to-text model or a run: a folder, or OWNER/NAME on the Hugging Face Hub."
    "  [default: HuggingFaceTB/SmolVLM2-500M-Video-Instruct]",
)
@click.option(
    "--server",
    metavar="URL",
    help="Send the frames to this OpenAI-compatible API. --model is then one of its own. The key is $OPENAI_API_KEY.",
)
@click.option("--requests", type=int, metavar="N", help="How many to have in flight at the server.  [default: 8]")
@click.option("--prompt", metavar="TEXT", help="What to ask about each video.  [default: one sentence about it]")
@click.option("--every", type=float, metavar="SECONDS", help="Timed captions, one for each span of this length.")
@click.option("--shots", is_flag=True, help="Timed captions, one for each shot.")
@click.option("--out", type=PATH, help="A file, or a folder for several videos' subtitles.  [default: standard output]")
@overwrite_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(FORMATS),
    help="[default: by --out; else txt, or srt for one video's timed captions]",
)
@click.option("--frames", type=int, metavar="N", help="How many frames the model sees for a caption.  [default: 4]")
@click.option("--size", type=int, metavar="PIXELS", help="The height and width of those frames.  [default: 384]")
@click.option("--max-tokens", type=int, metavar="N", help="The longest answer.  [default: 80, or 256 with --prompt]")
@click.option("--transcript", is_flag=True, help="Put what is said in the video into the prompt.")
@click.option("--transcript-model", metavar="NAME", help="The same, by this Whisper model.")
@click.option("--store", type=PATH, help="Keep the captions in this store, and skip the clips that it has.")
@click.option("--feature", metavar="NAME", help="The captions' name in the store.  [default: caption]")
@weights_option
@compute_options
@options_of("shard", "recompute", "allow_partial")
def describe(
    source: ClipSource,
    every: float | None,
    shots: bool,
    out: str | None,
    overwrite: bool,
    output_format: str | None,
    transcript: bool,
    transcript_model: str | None,
    **named: Any,
) -> None:
    """Caption videos with a pretrained model. It needs no store and no training.

    \b
    Examples:
      caption describe holiday.mp4
      caption describe holiday.mp4 --prompt "What is the weather like?"
      caption describe holiday.mp4 --shots --out holiday.srt
      caption describe videos/ --store videos.zarr --out described.csv
      caption describe videos/ --server http://localhost:8000/v1 --out described.json
      caption describe --manifest kept.jsonl --store videos.zarr --out captioned.jsonl
    """
    if not source:
        raise click.UsageError("Say what to caption: video files and folders, a store, or --manifest FILE.")
    videos = writing.clips_of(source, named["store"])
    several = writing.are_several(source.paths, videos)
    output_format = output_format or _default_format(out, shots or every is not None, several)
    other_inputs = [*source.inputs(), transcript_model, named["model"], named["store"], named["cluster"]]
    other_inputs += named["weights"].values()
    destination = Destination(
        out,
        output_format,
        videos,
        several=several,
        other_inputs=other_inputs,
        overwrite=overwrite,
        manifest=source.manifest,
    )
    if output_format in SUBTITLE_FORMATS and every is None:
        named["max_seconds"] = MAX_SUBTITLE_SECONDS

    captions = caption.describe(videos, every=every, shots=shots, transcript=transcript_model or transcript, **named)

    destination.write(captions)
    writing.exit_if_any_failed(captions)
