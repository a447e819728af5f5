"""What the decoder gives for a file, and what the ffmpeg command gives for it."""

import subprocess

import av
import ffmpeg
import numpy as np

from featurize import Clip, Frames, Sound, View
from featurize.clip import Span
from featurize.media.container import ANY_TITLE
from featurize.media.decode import decode, decode_items
from featurize.media.fixes import is_read_differently
from featurize.media.item import Item, StreamFault

RATE = 16_000
SMALL = Frames(View((48, 64)), 24)
SAMPLES = Sound(RATE, 1600, 1600)
BOTH = {"picture": SMALL, "sound": SAMPLES}


def written_out(items):
    """The data of these items, with repeats written out, and their times."""
    data = []
    for item in items:
        data.append(data[-1] if item.data is None else item.data)
    return np.array(data), np.array([item.times()[0] for item in items])


def items(path, need, **clip):
    """The inputs that an extractor would get, and their times."""
    return written_out([item for _, item in decode_items(Clip("clip", str(path), **clip), {"feature": need})])


def frames(path, need=SMALL, **clip):
    return items(path, need, **clip)[0]


def samples(path, **clip):
    windows, times = items(path, SAMPLES, **clip)
    return windows.ravel()[: round(times[-1, 1] * RATE)]


def events(path, needs=BOTH, **clip):
    """All that the decoder yields, as a list for each feature."""
    found = {name: [] for name in needs}
    for name, event in decode(Clip("clip", str(path), **clip), needs):
        found[name].append(event)
    return found


def faults(path, needs=BOTH, **clip):
    """The fault of each feature that has one."""
    last_events = {name: found[-1] for name, found in events(path, needs, **clip).items() if found}
    return {name: event for name, event in last_events.items() if isinstance(event, StreamFault)}


def seconds_covered(feature_events):
    return max((event.end for event in feature_events if isinstance(event, Item)), default=0)


def distance(ours, theirs):
    return np.abs(ours.astype(float) - theirs).mean()


def packet_places(path, kind):
    """The byte position, the size and the second of each packet of the "video" or "audio" stream."""
    with av.open(f"file:{path}") as container:
        packets = [packet for packet in container.demux(container.streams.best(kind)) if packet.size]
        return [(packet.pos, packet.size, float((packet.pts or 0) * packet.time_base)) for packet in packets]


def overwrite(path, position, new):
    data = bytearray(path.read_bytes())
    data[position : position + len(new)] = new
    path.write_bytes(data)
    return path


def join(out, *parts):
    """As `cat` does."""
    out.write_bytes(b"".join(part.read_bytes() for part in parts))
    return out


def probe(path, kind, **options):
    """What ffprobe says of the stream that FFmpeg's library calls best. None if there is no such stream."""
    with av.open(f"file:{path}", **ANY_TITLE) as container:
        stream = container.streams.best(kind)
        if stream is None:
            return None
        index = stream.index
    listed = ffmpeg.probe(f"file:{path}", select_streams=str(index), **options)
    return listed["streams"][0] | {"frames": listed.get("frames")}


def _their_output(path, facts, **options):
    stream = ffmpeg.input(f"file:{path}")[str(facts["index"])]
    return stream.output("-", **options).run(quiet=True)[0]


def their_frames(path, height, width, before="", facts=None):
    """`before` is a filter to apply before scaling, with its comma. `facts` are `probe`'s, if they are at hand."""
    facts = facts or probe(path, "video")
    scale = f"scale={width}:{height}:flags=bilinear+accurate_rnd+full_chroma_int"
    # Before version 7, the command has to be told where a stream's colour samples lie.
    if "420" in facts["pix_fmt"] and facts.get("chroma_location") == "left":
        scale += ":in_h_chr_pos=0"
    if "420" in facts["pix_fmt"] and facts.get("chroma_location") == "topleft":
        scale += ":in_h_chr_pos=0:in_v_chr_pos=0"
    raw = _their_output(path, facts, format="rawvideo", pix_fmt="rgb24", vf=before + scale, vsync="passthrough")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def their_samples(path, facts=None):
    facts = facts or probe(path, "audio")
    raw = _their_output(path, facts, format="f32le", ar=RATE)
    return np.frombuffer(raw, np.float32).reshape(-1, facts["channels"]).mean(1)


def their_errors(path):
    command = ["ffmpeg", "-v", "error", "-threads", "1", "-i", f"file:{path}", "-f", "null", "-"]
    return subprocess.run(command, capture_output=True).stderr


def touched(path, **span):
    """Which kinds of feature get other inputs from this file than they did at reading 0."""
    needs = {"frames": SMALL, "count": Frames(SMALL.view, count=2), "sound": SAMPLES}
    return {kind for kind, need in needs.items() if is_read_differently(Span(str(path), **span), need)}
