"""The `featurize` command. It parses and prints; the work is done by the functions that `featurize` exports."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import click

import featurize
from featurize.cli.console import (
    CONTEXT,
    Commands,
    device_option,
    echo,
    echo_json,
    echo_table,
    json_option,
    options,
    pairs,
)
from featurize.errors import some
from featurize.files.cache import VARIABLE

PATH = click.Path()
SOURCE_KEYS = ("dataset", "root", "annotations", "videos", "audio", "manifest", "split", "limit", "split_seed")


def _set_cache(context: click.Context, option: click.Parameter, folder: str | None) -> None:
    if folder:
        os.environ[VARIABLE] = str(Path(folder).absolute())


def _parse_shard(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (numbers := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise click.BadParameter("write it as I/N, such as 0/8.")
    return int(numbers[1]), int(numbers[2])


def _parse_allowance(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None or text == "100%":
        return None
    if not re.fullmatch(r"\d+|0?\.\d+|\d\d?(\.\d+)?%", text):
        raise click.BadParameter("write a count such as 20, or a share such as 15%.")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


listing_options = options(
    click.option("--dataset", metavar="NAME", help="msrvtt, msvd, vatex or activitynet."),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/NAME, or the current folder]"),
    click.option(
        "--annotations",
        "--captions",
        type=PATH,
        multiple=True,
        help="The dataset's annotations, or a CSV, TSV, JSONL or COCO file of your videos' captions.",
    ),
    click.option("--manifest", type=PATH, help="A JSONL file with one clip on each line."),
    click.option("--split", metavar="NAME", help="Only train, val or test."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips."),
    click.option("--split-seed", default=0, help="Seeds the 80/10/10 split of clips that come without one."),
)
source_options = options(
    click.argument("paths", nargs=-1, type=PATH, metavar="[VIDEO|FOLDER]..."),
    listing_options,
    click.option("--videos", type=PATH, multiple=True, help="The dataset's videos, if they are not under the root."),
    click.option("--audio", type=PATH, help="A folder to take the dataset's sound from."),
)
pipeline_options = options(
    click.option("--pipeline", default="hori2017", metavar="NAME|FILE", help="What to compute; see `featurize list`."),
    click.option("--features", metavar="A,B", help="Only these features of the pipeline."),
    click.option("--weights", multiple=True, metavar="FEATURE=PATH", help="Read a feature's weights from here."),
    click.option(
        "--cache",
        type=PATH,
        expose_value=False,
        callback=_set_cache,
        help=f"The folder for weights.  [default: ${VARIABLE}, or ~/.cache/featurize]",
    ),
)


def _source(named: dict[str, Any]) -> dict[str, Any]:
    return {key: named.pop(key) for key in SOURCE_KEYS if key in named}


def _size(count: float) -> str:
    unit = max(0, min(4, (len(str(int(count))) - 1) // 3))
    return f"{count / 1000**unit:.{bool(unit):d}f} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


def _finish(summary: "featurize.Summary", as_json: bool) -> None:
    if as_json:
        echo_json(dataclasses.asdict(summary))
    elif estimate := summary.estimate:
        free = "unknown" if estimate["free_bytes"] is None else _size(estimate["free_bytes"])
        echo(f"{estimate['to_do']:,} clips to do, {summary.skipped:,} skipped, {summary.missing:,} missing")
        echo(f"{estimate['hours']:.2f} hours of video")
        echo(
            f"{summary.store} would grow by about {_size(estimate['bytes'])} in {estimate['files']:,} files;"
            f" free space: {free}"
        )
    else:
        echo(
            f"{summary.done:,} done, {summary.skipped:,} skipped, {summary.missing:,} missing,"
            f" {summary.failed:,} failed: {summary.store}"
        )
        for label, ids in (("Missing", summary.missing_ids), ("Stored as partial", summary.partial_ids)):
            if ids:
                echo(f"{label}: {some(ids, 20)}")
        for name, count in summary.empty.items():
            echo(f"{name}: {count:,} clips have zero rows, for lack of a picture or of sound")
        for clip_id, cause in summary.failures.items():
            echo(f"Failed {clip_id}: {cause}")
    if summary.failed:
        raise SystemExit(1)


@click.group(cls=Commands, context_settings=CONTEXT)
@click.version_option(package_name="featurize-caption")
def main() -> None:
    """Turn videos into features, in a Zarr store.

    \b
    Example:
      featurize extract videos/ --pipeline light --out videos.zarr
    """


@main.command()
@source_options
@pipeline_options
@click.option(
    "--out", type=PATH, help="The store: a folder or an s3:// URL.  [default: DATASET.zarr, or features.zarr]"
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="0 works in this process.  [default: one for each core, or GPU]",
)
@device_option
@click.option(
    "--precision", type=click.Choice(["exact", "fast"]), default="exact", help="fast allows 16-bit arithmetic."
)
@click.option("--engine", type=click.Choice(["auto", "torch"]), default="auto", help="torch turns our CPU kernels off.")
@click.option("--dtype", type=click.Choice(["float32", "float16"]), default="float32", help="How values are stored.")
@click.option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")
@click.option("--cluster", type=PATH, help="Start SLURM jobs from this YAML file.")
@click.option("--shard", metavar="I/N", callback=_parse_shard, help="Do part I of N, counted from 0.")
@click.option(
    "--recompute",
    multiple=True,
    metavar="FEATURE",
    help="Delete this feature, for all clips, and compute it again.",
)
@click.option(
    "--max-missing", metavar="N|P%", callback=_parse_allowance, help="Refuse to start with more videos absent."
)
@click.option("--allow-partial", is_flag=True, help="Store what can be read of a truncated video, marked as partial.")
@click.option(
    "--timeout",
    type=click.FloatRange(1, 1e6),
    metavar="SECONDS",
    default=300,
    help="A clip has hung after this long without progress.",
)
@click.option(
    "--decoders",
    type=click.IntRange(1),
    metavar="N",
    help="Decoding threads for each worker.  [default: 1; on a GPU, its share of the cores]",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and how much room it needs.")
@json_option
def extract(
    paths: tuple[str, ...],
    pipeline: str,
    features: str | None,
    weights: tuple[str, ...],
    out: str | None,
    as_json: bool,
    **named: Any,
) -> None:
    """Compute the features that the store lacks. Safe to kill, and to run again.

    \b
    Examples:
      featurize extract --dataset msrvtt --root data/msrvtt
      featurize extract videos/ --captions captions.csv --pipeline light --out videos.zarr
    """
    source, extractors = (
        _source(named),
        featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features),
    )
    out = out or f"{(source['dataset'] or 'features').lower()}.zarr"
    _finish(
        featurize.extract(featurize.find_clips(*paths, store=out, **source), out, extractors, **named),
        as_json,
    )


@main.command()
@source_options
@click.option("--out", type=PATH, required=True, help="The JSONL file to write.")
def manifest(paths: tuple[str, ...], out: str, **source: Any) -> None:
    """List clips, with their splits and captions, as a manifest.

    \b
    Example:
      featurize manifest videos/ --out clips.jsonl
    """
    inputs = [*paths, *source["annotations"], source["manifest"]]
    if any(path and Path(path).resolve() == Path(out).resolve() for path in inputs):
        raise click.BadParameter(f"{out} is one of the inputs. Name another file.", param_hint="--out")
    clips = featurize.find_clips(*paths, **source)
    featurize.write_manifest(clips, out)
    click.echo(f"{len(clips):,} clips: {out}", err=True)


@main.command()
@pipeline_options
def fetch(pipeline: str, features: str | None, weights: tuple[str, ...]) -> None:
    """Download a pipeline's weights, for nodes without a network.

    \b
    Example:
      featurize fetch --pipeline light --cache weights
    """
    echo_table(
        featurize.fetch(featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features)).items()
    )


@main.command()
@click.argument("store", type=PATH)
@click.option("--html", type=PATH, help="Also write a page to look at.")
@click.option(
    "--clip", "clips", multiple=True, metavar="ID", help="A clip to show on the page.  [default: the first six]"
)
@json_option
def inspect(store: str, html: str | None, clips: tuple[str, ...], as_json: bool) -> None:
    """Say what a store holds.

    \b
    Example:
      featurize inspect videos.zarr --html store.html
    """
    found = featurize.inspect(store)
    if html:
        featurize.write_report(store, html, clips)
    if as_json:
        return echo_json(found)
    splits = ", ".join(f"{count:,} {split}" for split, count in found["splits"].items())
    echo(f"{found['store']}: {found['clips']:,} clips ({splits}), {found['captions']:,} captions\n")
    rows = [
        (
            name,
            f["recipe"]["extractor"],
            f["width"],
            f"{f['clips']:,}",
            *f["splits"].values(),
            f["empty"],
            f"{f['rows']:,}",
            _size(f["bytes"]),
        )
        for name, f in found["features"].items()
    ]
    echo_table(rows, ["feature", "extractor", "width", "clips", *found["splits"], "zero rows", "rows", "size"])
    if partial := {clip for feature in found["features"].values() for clip in feature["partial"]}:
        echo(f"Stored as partial: {some(sorted(partial), 20)}")
    for clip_id, cause in found["failures"].items():
        echo(f"Failed {clip_id}: {cause}")
    return None


@main.command()
@click.argument("store", type=PATH)
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that a rerun computes it again.")
@json_option
def verify(store: str, repair: bool, as_json: bool) -> None:
    """Check every stored byte. Exits with 1 where damage remains.

    \b
    Example:
      featurize verify videos.zarr --repair
    """
    found = featurize.verify(store, repair=repair)
    if as_json:
        echo_json({"damaged": list(map(dataclasses.asdict, found)), "repaired": repair})
    else:
        for damage in found:
            echo(f"{f'{damage.feature} of clip {damage.clip}' if damage.clip else damage.key}: {damage.cause}")
        next_step = (
            "Removed; run the extraction or import again."
            if repair
            else "Remove them with --repair, then extract again."
        )
        echo(f"{len(found)} damaged. {next_step}" if found else "The store is whole.")
    if any(not repair or (damage.feature and not damage.clip) for damage in found):
        raise SystemExit(1)


@main.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, help="The file to write.  [default: STORE.zip]")
def pack(store: str, out: str | None) -> None:
    """Copy a store into one read-only file, which training opens as it is.

    \b
    Example:
      featurize pack videos.zarr --out videos.zip
    """
    out = out or (Path(store).name if "://" in store else str(Path(store).absolute())) + ".zip"
    featurize.pack(store, out)
    echo(out)


@main.command("import")
@click.argument("source", type=PATH)
@click.option("--feature", required=True, metavar="NAME", help="The name to store it under.")
@click.option("--out", type=PATH, required=True, help="The store.")
@listing_options
@click.option(
    "--fps",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="RATE",
    help="Rows for each second, to give them times.",
)
@click.option("--recompute", is_flag=True, help="Delete the feature, for all clips, first.")
@json_option
def import_(source: str, feature: str, out: str, as_json: bool, **named: Any) -> None:
    """Store features made elsewhere: a folder of .npy, an .npz, or HDF5, keyed by clip.

    \b
    Example:
      featurize import i3d/ --feature i3d --out vatex.zarr --dataset vatex --root data/vatex
    """
    listing = _source(named)
    listed = any(value for key, value in listing.items() if key != "split_seed")
    clips = featurize.find_clips(store=out, need_videos=False, **listing) if listed else None
    _finish(featurize.import_features(source, feature, out, clips, **named), as_json)


@main.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option("--feature", "features", multiple=True, metavar="NAME", help="Only this feature.")
@click.option("--format", "form", type=click.Choice(["npy", "hdf5"]), default="npy")
def export(store: str, out: str, features: tuple[str, ...], form: str) -> None:
    """Write a store's features as .npy or HDF5 files.

    \b
    Example:
      featurize export videos.zarr --out exported --format hdf5
    """
    for name, count in featurize.export(store, out, features=features, format=form).items():
        echo(f"{name}: {count:,} clips")


@main.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the pipelines, extractors and datasets.

    \b
    Example:
      featurize list
    """
    from featurize.diagnostics.catalogue import catalogue

    if as_json:
        return echo_json(catalogue())
    for title, entries in catalogue().items():
        echo(title.capitalize())
        echo_table((f"\N{BULLET} {name}", text) for name, text in entries.items())
    return None


@main.command()
@click.argument("video", type=PATH, required=False)
@pipeline_options
@device_option
@json_option
def doctor(
    video: str | None, pipeline: str, features: str | None, weights: tuple[str, ...], device: str, as_json: bool
) -> None:
    """Check the devices and a pipeline's weights, and show the classes that its networks see in VIDEO.

    \b
    Example:
      featurize doctor videos/dog.mp4 --pipeline light
    """
    findings = featurize.doctor(
        featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features), video, device=device
    )
    if as_json:
        echo_json(list(map(dataclasses.asdict, findings)))
    else:
        for finding in findings:
            echo(f"{'ok    ' if finding.ok else 'FAILED'} {finding.subject}: {finding.detail}")
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)
