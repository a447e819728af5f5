"""The server's addresses. docs/serve.md describes each. A handler runs in a thread, and returns JSON or a Response."""

import concurrent.futures
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import anyio
import pydantic
from pydantic import BaseModel, ConfigDict, Field
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from featurize.clip import MAX_CAPTION_CHARACTERS
from featurize.errors import ClipError, Error, InputError, error_message
from featurize.files.listing import suffix
from featurize.inputs.manifest_output import manifest_bytes
from featurize.retrieval.examples import StoredSpan
from featurize.retrieval.hits import Hit, manifest_lines
from featurize.server import entries
from featurize.server.library import Library
from featurize.server.videos import Videos, is_playable
from featurize.store.decisions import Shot
from featurize.table.clip_table import Per
from featurize.table.dropped_footage import DroppedFootage

STATIC = Path(__file__).with_name("static")
SHARED_FILES = ("featurize.diagnostics", "templates")  # the offline pages' style and script
MAX_BODY_BYTES = 32 << 20
MAX_HITS = 1000
DUPLICATES_WAIT_SECONDS = 0.5
DECODING_THREADS = min(4, os.cpu_count() or 1)  # apart from those of other requests, which thumbnails must not hold up
THUMBNAIL_HEADERS = {"Cache-Control": "private, max-age=600"}
MEDIA_TYPES = {".webm": "video/webm", ".mkv": "video/webm", ".ogg": "audio/ogg", ".mp3": "audio/mpeg"}
STATUSES = {entries.NotFound: 404, entries.Conflict: 409, InputError: 400, ClipError: 404, Error: 503, OSError: 503}
Second = Annotated[float, Field(ge=0, le=1e9)]
Captions = list[Annotated[str, Field(max_length=MAX_CAPTION_CHARACTERS)]]
Arguments = TypeVar("Arguments", bound=BaseModel)


class NoArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Page(NoArguments):
    per: Per | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(24, ge=1, le=200)


class Selection(Page):
    """The clips or shots that meet a condition, or with one of `q`, `like` and `picture`, the hits of a search."""

    where: str | None = None
    sort: str | None = None
    descending: bool = False
    q: str | None = None
    like: str | None = None
    start: Second | None = None
    end: Second | None = None
    picture: str | None = None
    per_video: int = Field(1, ge=1, le=MAX_HITS)
    format: Literal["jsonl", "csv", "parquet"] = "jsonl"

    @property
    def is_search(self) -> bool:
        return (self.q, self.like, self.picture) != (None, None, None)


class OfClip(NoArguments):
    id: str
    at: Second | None = None


class OfPicture(NoArguments):
    key: str


class About(NoArguments):
    id: str
    shot: tuple[Second, Second] | None = None


class Lookup(NoArguments):
    subjects: list[About]


class Change(About):
    """A key that is left out stays as it is, and null takes a decision back."""

    decision: Literal["keep", "drop"] | None = None
    captions: Captions | None = None
    captions_before: list[str] | None = None


class Api:
    def __init__(self, library: Library, videos: Videos) -> None:
        self._library = library
        self._videos = videos

    def application(self) -> Starlette:
        decoding = anyio.CapacityLimiter(DECODING_THREADS)
        deciding = anyio.CapacityLimiter(1)  # so that no other change comes between a check and its write
        return Starlette(
            routes=[
                _route("/", lambda _: FileResponse(STATIC / "index.html"), None),
                _route("/api/status", self.status, NoArguments),
                _route("/api/items", self.items, Selection),
                _route("/api/manifest", self.manifest, Selection),
                _route("/api/duplicates", self.duplicates, Page),
                _route("/api/clip", self.clip, OfClip),
                _route("/api/decisions", self.decide, Change, "POST", deciding),
                _route("/api/decisions/lookup", self.look_up, Lookup, "POST"),
                _route("/api/pictures", self.add_picture, None, "POST"),
                _route("/api/picture", self.picture, OfPicture),
                _route("/api/thumbnail", self.thumbnail, OfClip, limiter=decoding),
                _route("/api/video", self.video, OfClip),
                Mount("/static", StaticFiles(directory=STATIC, packages=[SHARED_FILES])),
            ]
        )

    def status(self, _: NoArguments) -> dict[str, Any]:
        shelf = self._library.shelf
        decisions = shelf.snapshot.current_decisions()
        state = {"decisions": decisions.version, "is_loaded": self._library.is_loaded, "problem": self._library.problem}
        return shelf.facts | state

    def items(self, selection: Selection) -> dict[str, Any]:
        """The `total` of a search is not known."""
        shelf = self._library.shelf
        snapshot = shelf.snapshot
        snapshot.current_decisions()
        end = selection.offset + selection.limit
        if selection.is_search:
            hits = self._hits(selection, end + 1)
            items = [entries.of_hit(snapshot, hit) for hit in hits[selection.offset : end]]
            return {"items": items, "total": None, "has_more": len(hits) > end}
        per = selection.per or "clip"
        table = snapshot.table(per)
        numbers = shelf.numbers(per, selection.where, selection.sort, selection.descending)
        items = entries.of_rows(snapshot, table, table.rows.take(numbers[selection.offset : end]))
        return {"items": items, "total": len(numbers), "has_more": len(numbers) > end}

    def _hits(self, selection: Selection, top: int) -> list[Hit]:
        """With those that were dropped, so that a person can change their mind."""
        searcher = self._library.searcher
        searcher.snapshot.current_decisions()
        options: dict[str, Any] = {"per_video": selection.per_video, "where": selection.where, "per": selection.per}
        options |= {"top": min(top, MAX_HITS), "with_dropped": True}
        if selection.picture is not None:
            return searcher.like(self._videos.picture(selection.picture), **options)
        if selection.like is None:
            return searcher.search(selection.q or "", **options)
        clip = entries.clip_named(searcher.snapshot, selection.like)
        if selection.start is None or selection.end is None:
            return searcher.like(StoredSpan(clip.id), **options)
        offset = clip.start or 0
        return searcher.like(StoredSpan(clip.id, selection.start - offset, selection.end - offset), **options)

    def manifest(self, selection: Selection) -> Response:
        """Of all that meets the condition, or of the hits up to the end of the page, but for any dropped footage."""
        shelf = self._library.shelf
        dropped = DroppedFootage(shelf.store, shelf.snapshot.current_decisions())
        if selection.is_search:
            hits = self._hits(selection, selection.offset + selection.limit)
            kept = [hit for hit in hits if hit.clip and not dropped.is_in(hit.clip)]
            left_out = len(hits) - len(kept)
            clips, extra = manifest_lines({selection.q or "an example": kept})
        else:
            per = selection.per or "clip"
            table = shelf.snapshot.table(per)
            numbers = shelf.numbers(per, selection.where, selection.sort, selection.descending)
            rows = [row for row in table.rows.take(numbers) if not dropped.is_in(row.clip)]
            left_out = len(numbers) - len(rows)
            clips = list(map(table.decided_clip, rows))
            extra = table.records(rows)
        headers = {"Content-Disposition": f'attachment; filename="selection.{selection.format}"'}
        headers |= {"X-Clips": str(len(clips)), "X-Left-Out": str(left_out)}
        return Response(manifest_bytes(clips, f".{selection.format}", extra), headers=headers)

    def duplicates(self, page: Page) -> dict[str, Any]:
        per = page.per or "clip"
        shelf, future = self._library.duplicates(per)
        if not concurrent.futures.wait([future], DUPLICATES_WAIT_SECONDS).done:
            return {"groups": None}
        groups = future.result()
        end = page.offset + page.limit
        shelf.snapshot.current_decisions()
        table = shelf.snapshot.table(per)
        shown = [entries.of_rows(shelf.snapshot, table, rows) for rows in groups[page.offset : end]]
        return {"groups": shown, "total": len(groups), "has_more": len(groups) > end}

    def clip(self, wanted: OfClip) -> entries.Entry:
        snapshot = self._library.shelf.snapshot
        snapshot.current_decisions()
        return entries.timeline(snapshot, entries.clip_named(snapshot, wanted.id))

    def decide(self, change: Change) -> entries.Entry:
        shelf = self._library.shelf
        snapshot = shelf.snapshot
        if shelf.store.is_read_only:
            raise InputError("This store is read-only. `featurize copy` makes a store that can hold decisions.")
        snapshot.current_decisions()
        subject = entries.subject_named(snapshot, change.id, change.shot)
        previous = entries.verdict_to_restore(snapshot, subject)
        if "captions" in change.model_fields_set:
            if change.captions_before not in (None, entries.decided(snapshot, subject)["captions"]):
                raise entries.Conflict("The captions have been changed elsewhere since you began.")
            captions = change.captions and [caption.strip() for caption in change.captions if caption.strip()]
            entries.decide(snapshot, subject, "captions", captions)
        if "decision" in change.model_fields_set:
            entries.decide(snapshot, subject, "verdict", change.decision)
        return entries.decided(snapshot, subject) | {"previous": previous}

    def look_up(self, lookup: Lookup) -> list[entries.Entry | None]:
        """None for a clip that has left the store."""
        snapshot = self._library.shelf.snapshot
        snapshot.current_decisions()
        found: list[entries.Entry | None] = []
        for about in lookup.subjects:
            try:
                subject = entries.Subject(entries.clip_named(snapshot, about.id), about.shot and Shot(*about.shot))
                found.append(entries.decided(snapshot, subject))
            except entries.NotFound:
                found.append(None)
        return found

    def add_picture(self, content: bytes) -> dict[str, str]:
        return {"key": self._videos.add_picture(content)}

    def picture(self, wanted: OfPicture) -> Response:
        return Response(self._videos.preview(wanted.key), media_type="image/jpeg")

    def thumbnail(self, wanted: OfClip) -> Response:
        clip = entries.clip_named(self._library.shelf.snapshot, wanted.id)
        return Response(self._videos.thumbnail(clip, wanted.at), headers=THUMBNAIL_HEADERS, media_type="image/jpeg")

    def video(self, wanted: OfClip) -> Response:
        """The file, or with `at` a piece that begins there."""
        clip = entries.clip_named(self._library.shelf.snapshot, wanted.id)
        if wanted.at is not None:
            return FileResponse(self._videos.piece(clip, wanted.at), media_type="video/mp4")
        if not (clip.video and is_playable(clip)):
            raise ClipError("This clip has no file that a browser plays. Ask for a piece of it, with at=SECOND.")
        return FileResponse(clip.video, media_type=MEDIA_TYPES.get(suffix(clip.video), "video/mp4"))


def _route(
    path: str,
    handler: Callable[[Any], Any],
    arguments: type[Arguments] | None,
    method: str = "GET",
    limiter: anyio.CapacityLimiter | None = None,
) -> Route:
    """The handler gets its checked `arguments`, from the query or a JSON body. Without any, it gets the body."""

    async def endpoint(request: Request) -> Response:
        try:
            given: Any = await _body(request)
            if arguments and method == "GET":
                given = _checked(arguments, {key: text for key, text in request.query_params.items() if key != "token"})
            elif arguments:
                given = _checked(arguments, _parsed(given))
            result = await anyio.to_thread.run_sync(handler, given, limiter=limiter, abandon_on_cancel=True)
        except (Error, OSError) as error:
            status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
            return _json({"error": error_message(error)}, status)
        return result if isinstance(result, Response) else _json(result)

    return Route(path, endpoint, methods=[method])


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > MAX_BODY_BYTES:
            raise InputError(f"A request may have up to {MAX_BODY_BYTES >> 20} MB.")
    return bytes(body)


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError("The request's body is not JSON.") from error


def _checked(arguments: type[Arguments], given: Any) -> Arguments:
    try:
        return arguments.model_validate(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.") from error


def _json(value: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name may not be valid Unicode. A browser reads no NaN, so that becomes null."""
    text = json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None))
    return Response(text, status, media_type="application/json")
