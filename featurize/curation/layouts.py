"""The layouts that trainers read. Each says where the clips are encoded, and writes the files that go with them."""

import io
import json
import re
import shutil
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from featurize.clip import DECIMALS, Clip
from featurize.curation.clip_files import KIND, ClipFile
from featurize.errors import InputError
from featurize.files.locations import in_archive
from featurize.files.outputs import Output

PROMPT = "<video>\nDescribe this video."
SHARD_BYTES = 1 << 30
# Hugging Face's `datasets` takes a file for a split's if its name has one of these words, in lower case.
SPLIT_WORD = re.compile(
    r"(?:^|(?<=[-._ 0-9]))(train|training|validation|valid|dev|val|test|testing|eval|evaluation)(?=[-._ 0-9]|$)"
)
NewOutput = Callable[[str], Output]  # from a name in the folder


@dataclass(frozen=True)
class Piece:
    """A clip that has been written, as `STEM.mp4`."""

    clip: Clip
    stem: str
    file: ClipFile

    @property
    def name(self) -> str:
        return f"{self.stem}.mp4"

    @property
    def caption(self) -> str | None:
        return self.clip.captions[0] if self.clip.captions else None

    def facts(self) -> dict[str, Any]:
        """Where it comes from, and what it is now."""
        start = float(self.clip.start or 0)
        end = round(start + self.file.seconds, DECIMALS)
        return {
            "source": self.clip.without_secrets().video,
            "source_start": start,
            "source_end": end if self.clip.end is None else min(end, float(self.clip.end)),
            "duration": round(self.file.seconds, DECIMALS),
            "frames": self.file.frames,
            "width": self.file.width,
            "height": self.file.height,
        }


class Layout:
    """The clips lie in the folder itself, unless a subclass says otherwise."""

    work_folder = ""  # within the folder, where the clips are encoded

    def check(self, clips: list[Clip]) -> None:
        """Raise InputError if these clips cannot have this layout."""

    def wanted_stem(self, clip_id: str) -> str:
        return clip_id

    def names(self, clips: list[Clip], stems: list[str]) -> list[str]:
        """Of the files that `write` may write, as far as they are known before the work."""
        return []

    def restore(self, folder: Path, stems: list[str]) -> None:
        """Bring back into the work folder those of these clips that an earlier run has taken out of it."""

    def write(self, pieces: list[Piece], folder: Path, new_output: NewOutput) -> list[str]:
        """Write the layout's own files. Returns where each clip then is, as a manifest in the folder names it."""
        raise NotImplementedError


class Txt(Layout):
    """`ID.txt` beside `ID.mp4`, for musubi-tuner and diffusion-pipe."""

    def names(self, clips: list[Clip], stems: list[str]) -> list[str]:
        return [f"{stem}.txt" for clip, stem in zip(clips, stems) if clip.captions]

    def write(self, pieces: list[Piece], folder: Path, new_output: NewOutput) -> list[str]:
        for piece in pieces:
            if piece.caption is not None:
                _write_unless_same(new_output(f"{piece.stem}.txt"), _utf8(piece.caption))
        return [piece.name for piece in pieces]


class Hub(Layout):
    """`metadata.jsonl`, for the VideoFolder of Hugging Face's `datasets`."""

    def wanted_stem(self, clip_id: str) -> str:
        """With a clip named `train_station`, `datasets` would load no other."""
        return SPLIT_WORD.sub(lambda word: word[0].capitalize(), clip_id.replace("/", "_"))

    def names(self, clips: list[Clip], stems: list[str]) -> list[str]:
        return ["metadata.jsonl"]

    def write(self, pieces: list[Piece], folder: Path, new_output: NewOutput) -> list[str]:
        lines = [json.dumps({"file_name": piece.name, **_description(piece)}) + "\n" for piece in pieces]
        new_output("metadata.jsonl").write("".join(lines))
        return [piece.name for piece in pieces]


class Conversations(Layout):
    """`conversations.json`, as Qwen-VL's fine-tuning reads it, with a conversation for each caption."""

    def check(self, clips: list[Clip]) -> None:
        if not any(clip.captions for clip in clips):
            raise InputError(
                "`layout='conversations'` needs captions, and no clip has one. Run `caption describe` first."
            )

    def names(self, clips: list[Clip], stems: list[str]) -> list[str]:
        return ["conversations.json"]

    def write(self, pieces: list[Piece], folder: Path, new_output: NewOutput) -> list[str]:
        entries = []
        for piece in pieces:
            for caption in piece.clip.captions:
                turns = [{"from": "human", "value": PROMPT}, {"from": "gpt", "value": caption}]
                entries.append({"video": piece.name, "conversations": turns})
        new_output("conversations.json").write(json.dumps(entries, indent=1) + "\n")
        return [piece.name for piece in pieces]


class WebDataset(Layout):
    """Tar files of about a gigabyte, with `ID.mp4`, `ID.json` and `ID.txt` for each clip."""

    work_folder = ".clips"

    def wanted_stem(self, clip_id: str) -> str:
        """WebDataset takes all that follows a name's first dot for its ending."""
        return clip_id.replace(".", "_")

    def names(self, clips: list[Clip], stems: list[str]) -> list[str]:
        return [_shard_name(0)]

    def restore(self, folder: Path, stems: list[str]) -> None:
        work = folder / self.work_folder
        lacking = {f"{stem}.mp4" for stem in stems if not (work / f"{stem}.mp4").exists()}
        for shard in sorted(folder.glob("shard-*.tar")):
            if lacking and Output(shard, KIND, overwrite=True).is_ours():
                with tarfile.open(shard) as archive:
                    for member in archive:
                        if member.name in lacking and (content := archive.extractfile(member)):
                            with Output(work / member.name, KIND).draft() as draft, draft.open("wb") as file:
                                shutil.copyfileobj(content, file)

    def write(self, pieces: list[Piece], folder: Path, new_output: NewOutput) -> list[str]:
        work = folder / self.work_folder
        has_captions = any(piece.clip.captions for piece in pieces)  # `datasets` wants the same parts in each sample
        places = []
        for number, shard in enumerate(_shards(pieces, work)):
            name = _shard_name(number)
            with new_output(name).draft() as draft, tarfile.open(draft, "w") as archive:
                for piece in shard:
                    with (work / piece.name).open("rb") as video:
                        _add_member(archive, piece.name, video)
                    _add_member(archive, f"{piece.stem}.json", io.BytesIO(json.dumps(_description(piece)).encode()))
                    if has_captions:
                        _add_member(archive, f"{piece.stem}.txt", io.BytesIO(_utf8(piece.caption or "")))
                    places.append(in_archive("tar", name, piece.name))
        return places


LAYOUTS: dict[str, Layout] = {"txt": Txt(), "hub": Hub(), "webdataset": WebDataset(), "conversations": Conversations()}


def _description(piece: Piece) -> dict[str, Any]:
    """With no null, from which a reader could not tell a column's type."""
    return {"id": piece.clip.id, "caption": piece.caption or "", "split": piece.clip.split or "", **piece.facts()}


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _write_unless_same(output: Output, content: bytes) -> None:
    if not (output.is_ours() and output.path.read_bytes() == content):
        output.write(content)


def _shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


def _shards(pieces: list[Piece], work: Path) -> Iterator[list[Piece]]:
    shard = []
    size = 0
    for piece in pieces:
        shard.append(piece)
        size += (work / piece.name).stat().st_size
        if size >= SHARD_BYTES:
            yield shard
            shard = []
            size = 0
    if shard:
        yield shard


def _add_member(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    """Without a time or an owner, so that the same clips give the same shard."""
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(member, content)
