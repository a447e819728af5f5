"""The `featurize` command. It parses and prints; the work is done by the functions that `featurize` exports."""

import click

from featurize.cli import clips, curation, editing, extraction, pipelines, retrieval, serving, shots, upkeep
from featurize.cli.console import CONTEXT, Commands

COMMANDS = [
    extraction.extract,
    clips.manifest,
    clips.import_,
    clips.export,
    pipelines.list_,
    pipelines.fetch,
    pipelines.doctor,
    upkeep.inspect,
    upkeep.verify,
    upkeep.pack,
    editing.remove,
    editing.copy,
    shots.shots,
    curation.select,
    curation.cut,
    retrieval.search,
    retrieval.duplicates,
    serving.serve,
]


@click.group(cls=Commands, commands=COMMANDS, context_settings=CONTEXT)
@click.version_option(package_name="featurize-caption")
def main() -> None:
    """Turn videos into features, in a Zarr store.

    \b
    Example:
      featurize extract videos/ --pipeline light --out videos.zarr
    """
