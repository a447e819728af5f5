"""Read the sound of many spans of a long file without opening it for each.

To open a file is to parse its whole index, which for ten hours takes longer than to decode a span does. So the file
stays open, and is rewound. Each span still gets a new sound decoder, because the noise that AAC makes up depends on all
that its decoder has seen. A span's samples are thus the same as those from a file that was opened for it alone.
"""

import dataclasses
import io
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import av

from featurize.media.container import Media, configure_decoder, open_media
from featurize.media.joins import Joiner
from featurize.media.structure import has_full_index, is_cut_short, may_be_joined
from featurize.media.track_headers import has_several_edits

MIN_SECONDS = 300  # a shorter file is as quick to open as to rewind
HEAD_PACKETS = 64


class KeptOpen:
    """Stands in for `open_media`, on one thread and for one read at a time. It keeps the last file, until `close`."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._location: str | None = None
        self._rewindable: _Rewindable | None = None

    @contextmanager
    def open(self, location: str) -> Iterator[Media]:
        """The file, at its start. Raises as `open_media` does."""
        with ExitStack() as own:
            if location != self._location:
                self.close()
                media = own.enter_context(open_media(location))
                self._location = location
                if not _is_worth_keeping(media):
                    yield media
                    return
                self._rewindable = _Rewindable.of(media)
                if self._rewindable:
                    self._files = own.pop_all()
            if self._rewindable is None:
                yield own.enter_context(open_media(location))
                return
        media = self._rewindable.rewound()
        try:
            yield media
        finally:
            if media.reader.error:
                self.close()  # which raises that error

    def close(self) -> None:
        self._location = None
        self._rewindable = None
        self._files.close()


def _is_worth_keeping(media: Media) -> bool:
    """Only where a seek lands in one place whatever was read before, which is not so for Matroska without a picture."""
    if media.audio is None or media.audio.codec_context is None or (media.declared_seconds or 0) < MIN_SECONDS:
        return False
    is_indexed = has_full_index(media) or (media.format == "matroska" and media.video) or media.format == "mp3"
    return bool(is_indexed) and not (is_cut_short(media) or may_be_joined(media) or has_several_edits(media))


@dataclasses.dataclass(frozen=True)
class _Rewound(Media):
    """A seek to the start may miss the first packets of sound. So a file's head is given from memory."""

    head: deque[Any] = dataclasses.field(default_factory=deque)
    given: dict[int, tuple[int, int]] = dataclasses.field(default_factory=dict)  # each stream's last place in the head

    def demux(self) -> Iterator[Any]:
        while self.head:
            packet = self.head.popleft()
            self.given[packet.stream_index] = _place_of(packet)
            yield packet
        for packet in self.container.demux():
            last_given = self.given.get(packet.stream_index)
            if last_given is None or _place_of(packet) > last_given:
                self.given.pop(packet.stream_index, None)
                yield packet

    def seek(self, tick: int, stream: Any) -> None:
        self.head.clear()
        self.given.clear()
        super().seek(tick, stream)
        self.sound_decoder.flush_buffers()


@dataclasses.dataclass(frozen=True)
class _Rewindable:
    """`stub` is a file of a few packets of sound. PyAV makes a whole decoder only for a file that it opens."""

    media: Media
    head: list[Any]
    stub: bytes

    @classmethod
    def of(cls, media: Media) -> "_Rewindable | None":
        """None unless a rewind is seen to give the same packets, and the stub the same decoder. Moves in the file."""
        try:
            packets = _first_packets(media)
            expected = list(map(_facts_of, packets))
            if _has_join(media, packets):
                return None
            rewindable = cls(media, packets[:HEAD_PACKETS], _stub(media, packets[HEAD_PACKETS:]))
            is_same = list(map(_facts_of, _first_packets(rewindable.rewound()))) == expected
            return rewindable if is_same and _setup_of(rewindable._new_sound()) == _setup_of(media.audio) else None
        except (av.FFmpegError, ValueError, IndexError):
            return None

    def rewound(self) -> Media:
        leader = self.media.streams[0]
        self.media.seek(leader.start_time or 0, leader)
        decoder = self._new_sound().codec_context
        configure_decoder(decoder)
        return _Rewound(**vars(self.media) | {"sound_decoder": decoder}, head=deque(self.head))

    def _new_sound(self) -> Any:
        return av.open(io.BytesIO(self.stub), "r", format=self.media.format).streams.audio[0]


def _first_packets(media: Media) -> list[Any]:
    """The head, and as many again."""
    return [packet for packet in itertools.islice(media.demux(), 2 * HEAD_PACKETS) if packet.size]


def _has_join(media: Media, packets: list[Any]) -> bool:
    """Each read would shift the times of such packets, so they cannot be given twice."""
    joiner = Joiner(media, enabled=True)
    for packet in packets:
        if packet.stream_index in joiner.tracks:
            joiner.push(packet)
    joiner.flush()
    return bool(joiner.joins)


def _place_of(packet: Any) -> tuple[int, int]:
    """Several packets may share one position in the file."""
    return packet.pos or 0, packet.pts or 0


def _facts_of(packet: Any) -> tuple[object, ...]:
    skipped = bytes(packet.get_sidedata("skip_samples")) if packet.has_sidedata("skip_samples") else None
    return packet.stream_index, packet.pos, packet.size, packet.pts, packet.duration, packet.is_discard, skipped


def _setup_of(stream: Any) -> tuple[object, ...]:
    decoder = stream.codec_context
    return stream.time_base, decoder.name, decoder.extradata, decoder.sample_rate, decoder.layout.name


def _stub(media: Media, packets: list[Any]) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format=media.format) as container:
        stream = container.add_stream_from_template(media.audio)
        for packet in packets:
            if packet.stream_index == media.audio.index:
                packet.stream = stream
                container.mux(packet)
    return file.getvalue()
