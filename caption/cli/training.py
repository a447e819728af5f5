"""`caption train` and `caption experiment`."""

from typing import Any

import click

import caption
from caption.cli.options import (
    PATH,
    given,
    ids_option,
    meteor_option,
    parse_changes,
    segmented_option,
    set_option,
    table_options,
)
from caption.cli.scoring import print_comparison
from caption.models import DEFAULT_MODEL, MODELS
from featurize.cli.console import device_option, echo, echo_json, json_option

NOT_SETTINGS = {"store": "--store STORE", "out": "--out FOLDER", "device": "--device NAME"}


@click.command()
@click.option("--store", type=PATH, required=True, help="Made by `featurize extract` or `import`.")
@click.option("--out", type=PATH, required=True, help="The run's folder. A run there goes on, with its own settings.")
@click.option("--model", metavar="NAME", help=f"{', '.join(MODELS)}.  [default: {DEFAULT_MODEL}]")
@click.option(
    "--features",
    metavar="A,B",
    help="The features to learn from.  [default: all of the store's whose rows are vectors]",
)
@click.option("--preset", metavar="NAME", help="hori2017, hori2017-adadelta, kim2020, best or finetune.")
@click.option("--init", type=PATH, metavar="RUN", help="Start from this run's weights, vocabulary and settings.")
@click.option("--config", type=PATH, help="A YAML file of settings.")
@click.option("--epochs", type=int, help="At most this many.")
@click.option("--seed", type=int, help="Seeds the weights and the order of the captions.  [default: 0]")
@click.option("--glove", type=PATH, help="A GloVe text file to start the word vectors from.")
@segmented_option
@set_option
@device_option
@click.option("--tensorboard", is_flag=True, help="Also log to RUN/tensorboard.")
@json_option
def train(out: str, changes: tuple[str, ...], segmented: bool, as_json: bool, **named: Any) -> None:
    """Train a caption model. Safe to kill, and to run again.

    \b
    Examples:
      caption train --store videos.zarr --out runs/first --features resnet18,mfcc --epochs 10
      caption train --store videos.zarr --out runs/tuned --preset finetune
      caption train --store more.zarr --out runs/more --init runs/first
    """
    settings = parse_changes(changes, NOT_SETTINGS | {"tensorboard": "--tensorboard"})
    if segmented:
        settings["segmented"] = True
    history = caption.train(out=out, **settings | given(**named))
    kept = [epoch for epoch in history if epoch["best"]][-1]
    if as_json:
        echo_json({"run": out, "epochs": len(history), "kept": kept})
    else:
        scores = f"validation loss {kept['val_loss']:.3f} and CIDEr {kept['val_cider']:.3f}"
        echo(f"{out}: kept epoch {kept['epoch']}, with {scores}")


@click.command()
@click.argument("file", metavar="NAME|FILE")
@click.option("--store", type=PATH, required=True, help="Made by `featurize extract` or `import`.")
@click.option("--out", type=PATH, required=True, help="The folder for its runs.")
@click.option("--glove", type=PATH, help="A GloVe text file for every run.")
@set_option
@ids_option
@meteor_option
@table_options
@device_option
def experiment(changes: tuple[str, ...], table_format: str, as_json: bool, **named: Any) -> None:
    """Train, decode and compare a list of experiments.

    Finished runs are not trained again. The built-in lists are hori-table1, hori-table2, kim-table1, models and
    improvements.

    \b
    Example:
      caption experiment hori-table2 --store msrvtt.zarr --out runs/table2 --format latex
    """
    settings = parse_changes(changes, NOT_SETTINGS | {"file": "the first argument"})
    print_comparison(caption.run_experiments(**settings | given(**named)), table_format, as_json)
