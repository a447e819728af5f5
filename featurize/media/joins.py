"""Put recordings that were joined end to end on one clock, by shifting the timestamps of their packets.

The leading stream, which is the picture if there is one, decides each shift. The sound takes the same shift, so that
the two stay in step however many joins there are.
"""

import math
from typing import Any

from featurize.media.container import JUMP_SECONDS, Media

WOBBLE_SECONDS = 0.1  # a step of this size is no jump
RESTART_SECONDS = 0.5  # a step back by this much is one, even between key frames
OVERLAP_SECONDS = 2.0  # by which a recording's sound may start before the last one's has ended
LONGER_SOUND_SECONDS = 0.5  # sound that outlasts the picture by less is only padding
MAX_HELD_PACKETS = 500


class Track:
    """How far one stream's packets have come. All values are seconds on the joined clock."""

    def __init__(self, stream: Any) -> None:
        self.time_base = float(stream.time_base)
        self.shift = 0.0
        self.last_dts: float | None = None
        self.next_dts = -math.inf
        self.end = -math.inf

    def seconds(self, ticks: int) -> float:
        """Where a timestamp that has not been shifted yet would lie."""
        return ticks * self.time_base + self.shift

    def add(self, packet: Any) -> None:
        """Shifts a packet's timestamps, and moves on to its end."""
        if self.shift:
            ticks = round(self.shift / self.time_base)
            if packet.pts is not None:
                packet.pts += ticks
            if packet.dts is not None:
                packet.dts += ticks
        duration = packet.duration or 0
        dts = packet.dts
        pts = packet.pts
        if dts is not None:
            self.last_dts = dts * self.time_base
            self.next_dts = (dts + duration) * self.time_base
            if self.next_dts > self.end:
                self.end = self.next_dts
        if pts is not None and (end := (pts + duration) * self.time_base) > self.end:
            self.end = end


class Joiner:
    """Takes a file's packets in order, and gives them back with timestamps that run on through each join.

    With `enabled` off, it only keeps track of how far each stream has come.
    """

    def __init__(self, media: Media, enabled: bool) -> None:
        self.tracks = {stream.index: Track(stream) for stream in media.streams}
        self.joins: list[float] = []
        self.joins_between_key_frames: list[float] = []
        self._enabled = enabled
        self._may_jump_forward = media.is_broadcast_format
        self._guesses_pts = media.format == "mpeg"  # MPEG-PS stamps only some pictures, and often not the last
        self._leader = self.tracks[media.streams[0].index]
        self._follower = self.tracks[media.streams[-1].index]  # the leader again, if there is only one stream
        self._held: list[Any] = []

    @property
    def reached(self) -> float:
        """The end of the latest packet of either stream."""
        return max(self._leader.end, self._follower.end)

    def push(self, packet: Any) -> list[Any]:
        """The packets that are ready. Sound that jumps before the picture does waits for the picture's shift."""
        track = self.tracks[packet.stream_index]
        if not self._enabled:
            track.add(packet)
            return [packet]
        if track is self._leader:
            is_join = self._is_jump(packet)
            if is_join:
                self._join(packet)
            track.add(packet)
            return [packet, *self.flush()] if is_join else [packet]
        if not self._held and self._follow(packet):
            track.add(packet)
            return [packet]
        self._held.append(packet)
        return self.flush() if len(self._held) > MAX_HELD_PACKETS else []

    def flush(self) -> list[Any]:
        """The sound that is waiting. If it fits no shift of the picture's, it follows on from its own end."""
        held = self._held
        self._held = []
        for packet in held:
            if not self._follow(packet):
                self.joins.append(self._follower.next_dts)
                self._follower.shift += self._follower.next_dts - self._follower.seconds(packet.dts)
            self._follower.add(packet)
        return held

    def _is_far_ahead(self, second: float) -> bool:
        return self._may_jump_forward and second > self.reached + JUMP_SECONDS

    def _is_jump(self, packet: Any) -> bool:
        leader = self._leader
        if packet.dts is None or leader.last_dts is None:
            return False
        second = leader.seconds(packet.dts)
        step_back = leader.last_dts - second
        if packet.is_keyframe and step_back > WOBBLE_SECONDS:
            return True
        return (self._may_jump_forward and step_back > RESTART_SECONDS) or self._is_far_ahead(second)

    def _join(self, packet: Any) -> None:
        """Shifts the leader, so that this packet is shown when the recording before it ends."""
        leader = self._leader
        shown_at = leader.seconds(packet.dts if packet.pts is None else packet.pts)
        end = leader.end
        if self._guesses_pts:
            reorder_delay = shown_at - leader.seconds(packet.dts)
            end = leader.next_dts + reorder_delay
        if self._follower.end > end + LONGER_SOUND_SECONDS:
            end = self._follower.end
        leader.shift += end - shown_at
        self.joins.append(end)
        if not packet.is_keyframe:
            self.joins_between_key_frames.append(end)

    def _follow(self, packet: Any) -> bool:
        """Chooses the shift for a packet of sound. False if neither its own nor the picture's fits."""
        sound = self._follower
        if sound.last_dts is None:
            sound.shift = self._leader.shift
            return True
        if packet.dts is None:
            return True
        second = sound.seconds(packet.dts)
        if abs(second - sound.next_dts) < WOBBLE_SECONDS:
            return True
        if sound.shift != self._leader.shift:
            with_picture = second - sound.shift + self._leader.shift
            if with_picture > sound.next_dts - OVERLAP_SECONDS and not self._is_far_ahead(with_picture):
                sound.shift = self._leader.shift
                return True
        return second > sound.last_dts - RESTART_SECONDS and not self._is_far_ahead(second)
