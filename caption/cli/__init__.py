"""The `caption` command. It parses and prints; the work is done by the functions that `caption` exports."""

import itertools
from pathlib import Path
from typing import Any

import click

import caption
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

PATH = click.Path()
set_option = click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Any setting of docs/models.md.")
meteor_option = click.option(
    "--meteor/--no-meteor", default=None, help="[default: where Java and the meteor extra are installed]"
)
ids_option = click.option("--ids", type=PATH, help="Score only the clips in this file, one id on each line.")
table_options = options(
    click.option("--format", "form", type=click.Choice(["terminal", "markdown", "latex", "csv"]), default="terminal"),
    json_option,
)
scoring_options = options(
    click.option("--store", type=PATH, help="Take the references from this store."),
    click.option("--split", metavar="NAME", help="[default: test, for a store]"),
    click.option(
        "--references", type=PATH, help="Or from a manifest, a COCO file, a CSV file or a dataset's own file."
    ),
    ids_option,
    click.option("--overlap", is_flag=True, help="Score the clips that have both a prediction and a reference."),
    meteor_option,
    click.option(
        "--single-reference", is_flag=True, help="The mean and deviation over single references, as Kim et al."
    ),
)


def _settings(changes: tuple[str, ...], **named: Any) -> dict[str, Any]:
    from featurize.files.documents import parse_yaml

    given = {key: parse_yaml(value, f"--set {key}") for key, value in pairs(changes, "--set").items()}
    return given | {key: value for key, value in named.items() if value is not None}


def _emit(text: str, out: str | Path | None) -> None:
    from featurize.files.documents import write_file

    if out:
        write_file(out, text)
        click.echo(f"Wrote {click.format_filename(out)}", err=True)
    else:
        echo(text.rstrip("\n"))


def _several_videos(paths: tuple[str, ...]) -> bool:
    from caption.inference.video import list_videos

    return len(paths) > 1 or Path(paths[0]).is_dir() or len(list_videos(paths)) > 1  # a zip or a URL may hold several


def _emit_subtitles(captions: "list[caption.Caption]", form: str, out: str | None, to_folder: bool) -> None:
    for clip_id, cues in itertools.groupby((found for found in captions if not found.error), lambda found: found.id):
        _emit(caption.to_subtitles(cues, form), Path(out or "", f"{clip_id}.{form}") if to_folder else out)


def _print_comparison(comparison: "caption.Comparison", form: str, as_json: bool) -> None:
    if as_json:
        echo_json(vars(comparison))
    else:
        echo(comparison.table(form))


@click.group(cls=Commands, context_settings=CONTEXT)
@click.version_option(package_name="featurize-caption")
def main() -> None:
    """Learn captions from a store of features, write them, and score them.

    \b
    Example:
      caption train --store videos.zarr --out runs/first
      caption decode runs/first --video holiday.mp4
    """


@main.command()
@click.option("--store", type=PATH, required=True, help="Made by `featurize extract` or `import`.")
@click.option("--out", type=PATH, required=True, help="The run's folder. An unfinished run there goes on.")
@click.option(
    "--model",
    metavar="NAME",
    help="attentional-fusion (the default), naive-fusion, temporal-attention, seq2seq, fta-fwa, s2vt or transformer.",
)
@click.option("--features", metavar="A,B", help="[default: all of the store's]")
@click.option("--preset", metavar="NAME", help="hori2017, hori2017-adadelta, kim2020 or best.")
@click.option("--config", type=PATH, help="A YAML file of settings.")
@click.option("--epochs", type=int, help="At most this many.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--glove", type=PATH, help="A GloVe text file to start the word vectors from.")
@set_option
@device_option
@click.option("--tensorboard", is_flag=True, help="Also log to RUN/tensorboard.")
@json_option
def train(changes: tuple[str, ...], as_json: bool, **named: Any) -> None:
    """Train a caption model. Safe to kill, and to run again.

    \b
    Example:
      caption train --store videos.zarr --out runs/first --features resnet18,mfcc --epochs 10
    """
    history = caption.train(**_settings(changes, **named))
    kept = [entry for entry in history if entry["best"]][-1]
    if as_json:
        return echo_json({"run": named["out"], "epochs": len(history), "kept": kept})
    return echo(
        "{out}: kept epoch {epoch}, with validation loss {val_loss:.3f} and CIDEr {val_cider:.3f}".format(
            **named, **kept
        )
    )


@main.command()
@click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN...")
@click.option("--store", type=PATH, help="Caption a split of this store.")
@click.option("--split", default="test", metavar="NAME")
@click.option("--video", "videos", type=PATH, multiple=True, metavar="FILE|FOLDER", help="Or caption raw video.")
@click.option("--every", type=float, metavar="SECONDS", help="Timed captions, as subtitles.")
@click.option("--out", type=PATH, help="A file, or a folder for several videos' subtitles.  [default: standard output]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "srt", "vtt"]),
    help="[default: by --out; else json, or srt with --every]",
)
@click.option("--beam", type=int, help="Beam search of this width; 1 is greedy.  [default: the run's own search]")
@click.option(
    "--consensus",
    type=int,
    metavar="SAMPLES",
    help="Choose the sentence that agrees best with this many samples.",
)
@click.option("--n-best", type=click.IntRange(1), help="Also list this many sentences, with scores.")
@click.option(
    "--length-penalty", type=float, help="A beam's score is its log-probability over its length to this power."
)
@click.option("--min-words", type=int)
@click.option("--max-words", type=int)
@click.option("--no-repeat", type=int, metavar="N", help="Let no run of N words appear twice.")
@click.option("--weights", multiple=True, metavar="FEATURE=PATH", help="Where a feature's weights are now.")
@set_option
@device_option
def decode(
    runs: tuple[str, ...], store: str | None, split: str, videos: tuple[str, ...], every: float | None, out: str | None,
    form: str | None, n_best: int | None, weights: tuple[str, ...], changes: tuple[str, ...], **search: Any,
) -> None:  # fmt: skip
    """Write captions with a run, or with several as an ensemble.

    \b
    Examples:
      caption decode runs/first --store videos.zarr --split test --out predictions.json
      caption decode runs/first --video holiday.mp4 --every 5 --out holiday.srt
    """
    ending = Path(out or "").suffix.lower()[1:]
    form = form or (ending if ending in ("json", "srt", "vtt") else "json" if every is None else "srt")
    if bool(store) == bool(videos):
        raise click.UsageError("Give --store STORE or --video FILE|FOLDER.")
    if (every is not None and store) or (form != "json" and every is None):
        raise click.UsageError("Subtitles need --video and --every SECONDS.")
    several = form != "json" and _several_videos(videos)
    if several and (not out or ending in ("srt", "vtt")):
        raise click.UsageError("Several videos need a subtitle file each: name a folder with --out.")
    if out and any(
        Path(out).resolve() == Path(path).resolve() and Path(path).is_file() for path in (*videos, store or "")
    ):
        raise click.UsageError(f"--out {out} is one of the inputs. Name another file.")
    describer = caption.load(*runs, weights=pairs(weights, "--weights"), **_settings(changes, **search))
    if n_best and not describer.search.consensus and n_best > describer.search.beam:
        describer.search = describer.search.model_copy(update={"beam": n_best})
    captions = describer.decode(store, split) if store else describer.videos(*videos, every=every)
    if form == "json":
        _emit(caption.to_json(captions, n_best or 0), out)
    else:
        _emit_subtitles(captions, form, out, several or bool(out and (out.endswith("/") or Path(out).is_dir())))
    if errors := dict.fromkeys(found.error for found in captions if found.error):
        for error in errors:
            echo(f"Failed {error}", err=True)
        raise SystemExit(1)


@main.command()
@click.argument("predictions", type=PATH)
@scoring_options
@click.option("--per-clip", is_flag=True, help="Also each clip's scores.")
@click.option("--human", is_flag=True, help="Also the references' own score, each left out in turn.")
@click.option(
    "--bootstrap",
    type=click.IntRange(0, 100_000),
    default=0,
    is_flag=False,
    flag_value=1000,
    metavar="[N]",
    help="95% intervals from N resamples (1000 if N is left out).",
)
@json_option
def evaluate(predictions: str, as_json: bool, **named: Any) -> None:
    """Score predictions as the COCO scorer does.

    \b
    Example:
      caption evaluate predictions.json --store videos.zarr --split test --bootstrap
    """
    result = caption.evaluate(predictions, **named)
    if as_json:
        return echo_json(result)
    metrics = [key for key, value in result.items() if isinstance(value, float)]
    if "per_clip" in result:
        echo_table(
            ([clip, *(f"{own[m]:.4f}" for m in metrics)] for clip, own in result["per_clip"].items()),
            ["clip", *metrics],
        )
        echo("")
    columns = {
        "intervals": ("95% interval", lambda ends: "{:.4f} to {:.4f}".format(*ends)),
        "human": ("human", "{:.4f}".format),
        "single_reference": ("single reference", lambda found: "{mean:.4f} +/- {std:.4f}".format(**found)),
    }
    extras = [key for key in columns if key in result]
    rows = ([m, f"{result[m]:.4f}", *(columns[key][1](result[key][m]) for key in extras)] for m in metrics)
    return echo_table(rows, [f"{result['clips']} clips", "score", *(columns[key][0] for key in extras)])


@main.command()
@click.argument("systems", nargs=-1, required=True, type=PATH, metavar="RUN|PREDICTIONS...")
@scoring_options
@click.option("--baseline", help="One of the arguments.  [default: the first]")
@click.option("--human/--no-human", default=True, help="The references' own score, which R needs.")
@click.option("--bootstrap", type=click.IntRange(1, 100_000), default=1000, metavar="N", help="Resamples.")
@table_options
@device_option
def compare(systems: tuple[str, ...], form: str, as_json: bool, device: str, **named: Any) -> None:
    """Set runs or files of predictions side by side, with P, R and a paired bootstrap test.

    \b
    Example:
      caption compare runs/first runs/second --store videos.zarr --format markdown
    """

    def predictions(path: str) -> str | dict[str, str]:
        if not Path(path).is_dir():
            return path
        if not named["store"]:
            raise click.UsageError(f"{path} is a run, which needs --store to be decoded.")
        return {
            c.id: c.text for c in caption.load(path, device=device).decode(named["store"], named["split"] or "test")
        }

    _print_comparison(caption.compare({path: predictions(path) for path in systems}, **named), form, as_json)


@main.command()
@click.argument("run", type=PATH)
@click.option("--store", type=PATH, required=True)
@click.option("--split", default="test", metavar="NAME")
@click.option("--clip", "ids", multiple=True, metavar="ID", help="Only this clip.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips.")
@click.option("--min-count", default=3, help="A word must be written this often to enter the table of words.")
@click.option("--top", type=click.IntRange(1), default=30, help="Words for each modality in that table.")
@click.option("--html", type=PATH, help="Write a page to look at.")
@device_option
@json_option
def explain(ids: tuple[str, ...], html: str | None, as_json: bool, **named: Any) -> None:
    """Show which moments and modalities each word draws on.

    \b
    Example:
      caption explain runs/first --store videos.zarr --html report.html
    """
    found = caption.explain(ids=ids or None, **named)
    if html:
        caption.write_report(found, html)
        click.echo(f"Wrote {click.format_filename(html)}", err=True)
    if as_json:
        return echo_json(found)
    for clip in [] if html else found["clips"]:
        echo(f"{clip['id']}: {clip['caption']}")
        shown = [("modality", "{} {:.2f}"), ("peak_seconds", "{} at {:.1f} s")]
        rows = [
            [word["word"], *(form.format(*pair) for key, form in shown for pair in word.get(key, {}).items())]
            for word in clip["words"]
        ]
        if clip["fta"]:
            rows = [
                ["FTA", f"{a:.1f} to {b:.1f} s", f"{w:.3f}"]
                for (a, b), w in zip(clip["fta"]["times"], clip["fta"]["weights"])
            ]
        echo_table(row for row in rows if row[1:])
        echo("")
    columns = [[f"{e['word']} {e['weight']:.3f}" for e in entries] for entries in found["words_by_modality"].values()]
    if columns:
        echo_table(itertools.zip_longest(*columns, fillvalue=""), list(found["words_by_modality"]))
    return None


@main.command()
@click.argument("file", metavar="NAME|FILE")
@click.option("--store", type=PATH, required=True)
@click.option("--out", type=PATH, required=True, help="The folder for its runs.")
@click.option("--glove", type=PATH, help="A GloVe text file for every run.")
@set_option
@ids_option
@meteor_option
@table_options
@device_option
def experiment(changes: tuple[str, ...], form: str, as_json: bool, **named: Any) -> None:
    """Train, decode and compare a list of experiments, skipping those that are finished.

    The built-in lists are hori-table1, hori-table2, kim-table1, models and improvements.

    \b
    Example:
      caption experiment hori-table2 --store msrvtt.zarr --out runs/table2 --format latex
    """
    _print_comparison(caption.run_experiments(**_settings(changes, **named)), form, as_json)
