"""The page of `featurize search --html`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from featurize.clip import Clip
from featurize.files.documents import PathLike
from featurize.files.locations import is_url
from featurize.redaction import hide_secrets, without_secrets
from featurize.retrieval.hits import Hit
from featurize.store.store import Store, open_store

STRIP_FRAMES = 5


@dataclass
class _ShownHit:
    hit: Hit
    clip: Clip
    moment: str
    frames: list[str]
    link: str | None
    why_no_link: str | None


def write_search_page(
    store: PathLike, results: Mapping[str, Sequence[Hit]], out: PathLike, *, overwrite: bool = False
) -> None:
    """Write one self-contained HTML page. `results` holds the hits of each query, by the query or another title.

    Each hit has frames of its moment, and a link that plays its video from there. Where a browser cannot play that
    moment, the page says why. Raises InputError where there is no store, and where `out` is not an earlier page, unless
    `overwrite`.
    """
    from featurize.diagnostics.pages import page_output, render_page, serve_command

    opened = open_store(store)
    output = page_output(opened, out, overwrite)
    shown = {hide_secrets(title): [_shown_hit(opened, hit) for hit in hits] for title, hits in results.items()}
    values = {"store": without_secrets(opened.location), "results": shown, "serve_command": serve_command(opened)}
    output.write(render_page("featurize.diagnostics", "search.html", **values))


def clock_time(seconds: float) -> str:
    """As a player shows it: 0:07.5, or 1:02:03.0."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours, minutes = divmod(minutes, 60)
    rest = f"{tenths / 10:04.1f}"
    return f"{hours}:{minutes:02d}:{rest}" if hours else f"{minutes}:{rest}"


def start_and_end(hit: Hit) -> tuple[str, str]:
    """For a table. Rows that were imported without times have only their number, which counts from 0."""
    if hit.video_start is None:
        return f"row {hit.start:.0f}", "-"
    return clock_time(hit.start), clock_time(hit.end)


def _shown_hit(store: Store, hit: Hit) -> _ShownHit:
    from featurize.diagnostics.filmstrip import filmstrip
    from featurize.diagnostics.playable import why_unplayable

    clip = store.manifest.get(hit.id, Clip(hit.id))
    record = store.record(hit.feature, hit.id)
    if record is None or not record.timed:  # all of the clip is shown
        why = "its rows were imported without times, which `featurize import --fps` gives them"
        return _ShownHit(hit, clip, f"row {hit.start:.0f}", filmstrip(clip, STRIP_FRAMES), None, why)
    offset = clip.start or 0
    moment = dataclasses.replace(clip, start=offset + hit.start, end=offset + hit.end)
    times = f"{clock_time(hit.start)} to {clock_time(hit.end)}"
    problem = why_unplayable(clip)
    link = None if problem else _link(moment)
    return _ShownHit(hit, clip, times, filmstrip(moment, STRIP_FRAMES), link, problem)


def _link(moment: Clip) -> str:
    video = moment.video or ""
    address = video.partition("#")[0] if is_url(video) else Path(video).absolute().as_uri()
    return f"{address}#t={moment.start:.3f}"
