"""Write the small files that the tests of inputs read."""

import io
import json
import tarfile


def write(path, content):
    """Bytes and text as they are, and anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_lines(path, *lines):
    return write(path, "".join(json.dumps(line) + "\n" for line in lines))


def stand_ins(folder, *names):
    """Files that are named as videos, each with bytes of its own. Finding clips decodes nothing."""
    for name in names:
        write(folder / name, str(folder / name))
    return folder


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def captions_of(clips):
    return {clip.id: list(clip.captions) for clip in clips}


def splits_of(clips):
    return {clip.id: clip.split for clip in clips}
