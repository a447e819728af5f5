"""The one way in which commands take clips: files, folders, a manifest, a dataset, or a store with a condition."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import featurize
from featurize.cli.console import PATH, Command, Decorator, options
from featurize.clip import MAX_FPS, Clip
from featurize.inputs.source import Source

if TYPE_CHECKING:
    from featurize.inputs.clip_list import ClipList
    from featurize.store.store import Store


@dataclass(frozen=True)
class ClipSource(Source):
    """What a command's options say about its clips. Its paths are text."""

    paths: Sequence[str] = ()
    annotations: Sequence[str] = ()
    manifest: str | None = None

    def __bool__(self) -> bool:
        """Whether any option names or chooses clips."""
        return any(value for name, value in vars(self).items() if name != "split_seed")

    @property
    def store(self) -> str | None:
        """The store that the clips come from, if they do."""
        from featurize.inputs.stored import is_store

        return self.paths[0] if len(self.paths) == 1 and is_store(self.paths[0]) else None

    def inputs(self) -> list[str]:
        """The files, and the store, that are named. A folder of videos is left out: an output may lie in one."""
        from featurize.files.locations import absolute, is_folder

        files = [path for path in self.paths if not is_folder(absolute(path))]
        return [path for path in (*files, *self.annotations, self.manifest, self.store) if path]

    def clips(self, *, store: str | None = None, need_videos: bool = True, splits: bool = True) -> list[Clip]:
        """The clips, as `find_clips` gives them."""
        arguments = {name: value for name, value in vars(self).items() if name != "paths"}
        return featurize.find_clips(*self.paths, **arguments, store=store, need_videos=need_videos, splits=splits)

    def clip_list(self, store: "Store", need_videos: bool = True) -> "ClipList":
        """The same in little memory, for `extract` or `import_features` to take into this store."""
        from featurize.inputs.collect import list_clips

        return list_clips(self, store, need_videos=need_videos, looks_later=True)

    def subset(self) -> dict[str, Any]:
        """The values of `subset_options`, as keywords for a call that takes part of a store."""
        return {name: getattr(self, name) for name in ("manifest", "columns", "where", "split", "limit")}

    def ids_in(self, store: "Store") -> list[str] | None:
        """The ids of the store's clips that `subset_options` choose. None where they choose nothing."""
        from featurize.inputs.stored import Subset

        if not self:
            return None
        return list(dict.fromkeys(part.whole.id for part in Subset(**self.subset()).parts_of(store)))


def _as_source(*decorators: Decorator) -> Decorator:
    """These options as one decorator, whose command gets all their values as its one parameter `source`."""
    declared = click.command()(options(*decorators)(lambda: None))
    names = [str(param.name) for param in declared.params]

    def apply(command: Command) -> Command:
        @functools.wraps(command)
        def with_source(**named: Any) -> Any:
            source = ClipSource(**{name: named.pop(name) for name in names})
            return command(source=source, **named)

        return options(*decorators)(with_source)

    return apply


def _parse_columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    columns = defaultdict(list)
    for value in values:
        role, sign, name = value.partition("=")
        if not (role and sign):
            raise click.BadParameter(f"{value!r} is not of the form ROLE=NAME, such as caption=desc.")
        columns[role].append(name)
    return dict(columns)


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_parse_columns,
    help="Which column or key holds the video, id, caption, label, split, start or end, such as caption=desc.",
)
where_option = click.option(
    "--where", metavar="SQL", help='Only those of a store\'s clips that meet this condition, such as "duration > 2".'
)
per_option = click.option(
    "--per", type=click.Choice(["clip", "shot"]), help="Take a store's clips, or their shots.  [default: clip]"
)
_manifest_option = click.option("--manifest", type=PATH, help="A JSONL, CSV or Parquet file with a line for each clip.")
_choosing_options = options(
    click.option("--split", metavar="NAME", help="Only train, val or test."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips."),
)
_listing_options = options(
    _manifest_option,
    click.option("--dataset", metavar="NAME", help="msrvtt, msvd, vatex or activitynet."),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/NAME, or the current folder]"),
    click.option("--videos", type=PATH, multiple=True, help="The dataset's videos, if they are not under the root."),
    click.option("--audio", type=PATH, help="A folder to take the dataset's sound from."),
    click.option("--language", metavar="en|zh", help="Which of VATEX's captions to read.  [default: en]"),
    click.option(
        "--captions",
        "--annotations",
        "annotations",
        type=PATH,
        multiple=True,
        help="The dataset's annotations, or your videos' captions or spans: a table, JSON, JSONL, SRT or WebVTT.",
    ),
    column_option,
    click.option(
        "--frame-rate",
        type=click.FloatRange(0, MAX_FPS, min_open=True),
        metavar="RATE",
        help="Read each folder of numbered pictures as a video with this many frames a second.",
    ),
    where_option,
    per_option,
    _choosing_options,
    click.option("--split-seed", default=0, help="Seeds the 80/10/10 split of clips that come without one."),
)

clip_options = _as_source(
    click.argument("paths", nargs=-1, type=PATH, metavar="[VIDEO|FOLDER|STORE]..."), _listing_options
)
# For a command whose argument is something else.
listing_options = _as_source(_listing_options)
# For a command whose argument is always a store.
subset_options = _as_source(_manifest_option, column_option, where_option, _choosing_options)
