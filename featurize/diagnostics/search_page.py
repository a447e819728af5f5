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
MIN_STRIP_SECONDS = 3.0  # a moment may be a single frame
PLAYABLE_URLS = ("http://", "https://")


@dataclass
class _ShownHit:
    hit: Hit
    clip: Clip
    moment: str
    frames: list[str]
    link: str | None


def write_search_page(
    store: PathLike, results: Mapping[str, Sequence[Hit]], out: PathLike, *, overwrite: bool = False
) -> None:
    """Write one self-contained HTML page. `results` holds the hits of each query, by the query or another title.

    Each hit has frames of its moment, and a link that plays its video from there. A hit whose video is absent has
    neither. Raises InputError where there is no store, and where `out` is not an earlier page, unless `overwrite`.
    """
    from featurize.diagnostics.pages import page_output, render_page

    opened = open_store(store)
    output = page_output(opened, out, overwrite)
    shown = {hide_secrets(title): [_shown_hit(opened, hit) for hit in hits] for title, hits in results.items()}
    output.write(
        render_page("featurize.diagnostics", "search.html", store=without_secrets(opened.location), results=shown)
    )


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

    clip = store.manifest.get(hit.id, Clip(hit.id))
    record = store.record(hit.feature, hit.id)
    offset = clip.start or 0
    if record is None or not record.timed:  # its times only count its rows, so all of the clip is shown
        return _ShownHit(hit, clip, f"row {hit.start:.0f}", filmstrip(clip, STRIP_FRAMES), _link(clip, offset))
    margin = max(0, MIN_STRIP_SECONDS - (hit.end - hit.start)) / 2
    first = max(0, hit.start - margin)
    last = min(hit.end + margin, float(record.times[:, 1].max()))
    around = dataclasses.replace(clip, start=offset + first, end=offset + last) if first < last else clip
    moment = f"{clock_time(hit.start)} to {clock_time(hit.end)}"
    return _ShownHit(hit, clip, moment, filmstrip(around, STRIP_FRAMES), _link(clip, offset + hit.start))


def _link(clip: Clip, second: float) -> str | None:
    """None for what a browser cannot play: a member of an archive, a file on S3, or a folder of frames."""
    video = clip.video or ""
    if video.startswith(PLAYABLE_URLS):
        return f"{video.partition('#')[0]}#t={second:.3f}"
    if is_url(video) or not Path(video).is_file():
        return None
    return f"{Path(video).absolute().as_uri()}#t={second:.3f}"
