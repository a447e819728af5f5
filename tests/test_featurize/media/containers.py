"""Write the parts of MP4, HEIF and Matroska files that the ffmpeg command has no option for."""

import struct

import av

NO_FLAGS = bytes(4)
FIELDS_BEFORE_BOXES = {b"stsd": 8, b"avc1": 78}


def boxed(kind, body):
    return (8 + len(body)).to_bytes(4) + kind + body


def rewritten(data, kinds, change):
    """Applies `change` to the body of each box that these kinds lead to. Only what follows the packets may grow."""
    if not kinds:
        return change(data)
    parts = []
    at = 0
    while at < len(data):
        end = at + int.from_bytes(data[at : at + 4])
        kind = data[at + 4 : at + 8]
        body = data[at + 8 : end]
        if kind == kinds[0]:
            fields = FIELDS_BEFORE_BOXES.get(kind, 0)
            body = body[:fields] + rewritten(body[fields:], kinds[1:], change)
        parts.append(boxed(kind, body))
        at = end
    return b"".join(parts)


def with_edits(path, parts):
    """Gives each track an edit for each (start, end) in seconds. A part that is a number is a gap of that length."""

    def edit_track(track):
        ticks_per_second = int.from_bytes(track[track.index(b"mdhd") + 16 :][:4])

        def edit_list(old):
            delay = int.from_bytes(old[12:16])
            entries = b""
            for part in parts:
                is_gap = not isinstance(part, tuple)
                seconds = part if is_gap else part[1] - part[0]
                first_tick = -1 if is_gap else delay + round(part[0] * ticks_per_second)
                entries += struct.pack(">IiHH", round(1000 * seconds), first_tick, 1, 0)
            return NO_FLAGS + len(parts).to_bytes(4) + entries

        return rewritten(track, [b"edts", b"elst"], edit_list)

    path.write_bytes(rewritten(path.read_bytes(), [b"moov", b"trak"], edit_track))
    return path


def with_clean_aperture(path, width, height, x, y):
    """For an MP4 file of H.264. `x` and `y` lead from the frame's centre to the aperture's."""
    aperture = boxed(b"clap", struct.pack(">8i", width, 1, height, 1, x, 1, y, 1))
    kinds = [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"]
    path.write_bytes(rewritten(path.read_bytes(), kinds, lambda boxes: boxes + aperture))
    return path


def with_pixel_crop(path, top, left):
    """For a Matroska file written with `-write_crc32 0` and colour tags. The crop takes the place of those."""
    data = path.read_bytes()
    at = data.index(b"\x55\xb0", data.index(b"V_MPEG4"))
    length = 3 + data[at + 2] - 0x80
    crop = bytes([0x54, 0xBB, 0x81, top, 0x54, 0xCC, 0x81, left])
    void_bytes = length - len(crop) - 2
    path.write_bytes(data[:at] + crop + bytes([0xEC, 0x80 + void_bytes]) + bytes(void_bytes) + data[at + length :])
    return path


def tiled_photo(path, video):
    """A HEIC or AVIF picture of one row of tiles, which are the frames of an MP4 file of key frames."""
    with av.open(str(video)) as file:
        coder = file.streams.video[0].codec_context
        width, height, setup = coder.width, coder.height, coder.extradata
        tiles = [bytes(packet) for packet in file.demux() if packet.size]
    brand, codec, setup_kind = (b"heic", b"hvc1", b"hvcC") if path.suffix == ".heic" else (b"avif", b"av01", b"av1C")
    whole_width = width * len(tiles)
    contents = [*tiles, bytes([0, 0, 0, len(tiles) - 1]) + struct.pack(">HH", whole_width, height)]
    grid = len(contents)

    file_type = boxed(b"ftyp", brand + NO_FLAGS + b"mif1miaf" + brand)
    at = len(file_type) + 8
    places = names = uses = b""
    for item, content in enumerate(contents, 1):
        places += struct.pack(">3H2I", item, 0, 1, at, len(content))
        at += len(content)
        names += boxed(
            b"infe", b"\2\0\0\0" + struct.pack(">HH", item, 0) + (b"grid" if item == grid else codec) + b"\0"
        )
        uses += item.to_bytes(2) + (b"\2\3\4" if item == grid else b"\3\1\x82\4")
    properties = [
        boxed(b"ispe", NO_FLAGS + struct.pack(">II", width, height)),
        boxed(setup_kind, setup),
        boxed(b"ispe", NO_FLAGS + struct.pack(">II", whole_width, height)),
        boxed(b"pixi", NO_FLAGS + b"\3\x08\x08\x08"),
    ]
    references = struct.pack(f">{grid + 1}H", grid, len(tiles), *range(1, grid))
    meta = [
        boxed(b"hdlr", bytes(8) + b"pict" + bytes(13)),
        boxed(b"pitm", NO_FLAGS + grid.to_bytes(2)),
        boxed(b"iloc", NO_FLAGS + b"\x44\0" + grid.to_bytes(2) + places),
        boxed(b"iinf", NO_FLAGS + grid.to_bytes(2) + names),
        boxed(b"iref", NO_FLAGS + boxed(b"dimg", references)),
        boxed(b"iprp", boxed(b"ipco", b"".join(properties)) + boxed(b"ipma", NO_FLAGS + grid.to_bytes(4) + uses)),
    ]
    path.write_bytes(file_type + boxed(b"mdat", b"".join(contents)) + boxed(b"meta", NO_FLAGS + b"".join(meta)))
    return path
