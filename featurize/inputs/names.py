"""Find the video that a name in someone's file stands for."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from featurize.errors import InputError
from featurize.files.listing import SOUND, VIDEO
from featurize.files.locations import pure_path


def plain_name(name: str) -> str:
    """A video's name as a file of captions gives it, without its extension."""
    path = PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")))
    return str(path.with_suffix("") if path.suffix.lower() in VIDEO | SOUND else path)


class VideoNames:
    """Finds a file by its id, or by any tail of its path, with or without the extension."""

    def __init__(self, ids: Mapping[str, str], folder: Path) -> None:
        self.ids, self.folder = ids, folder
        self.by_id = {unicodedata.normalize("NFC", clip_id): location for location, clip_id in ids.items()}
        self.by_name = defaultdict(list)
        for location in ids:
            path = PurePosixPath(unicodedata.normalize("NFC", str(pure_path(location))))
            self.by_name[path.stem.casefold()].append((location, path))

    def find(self, name: str) -> tuple[str, str] | None:
        """The file's location and id."""
        given = PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")))
        bare = PurePosixPath(plain_name(name).casefold())
        found = self.by_name.get(bare.name, [])
        if bare.name != given.name.casefold():
            found = [
                (location, path) for location, path in found if path.suffix.lower() == given.suffix.lower()
            ] or found
        # Each folder in the name must agree with the file's, as far up as the file's id goes.
        found = [
            (location, path)
            for location, path in found
            if all(
                a == b.casefold()
                for a, b, _ in zip(bare.parts[-2::-1], path.parts[-2::-1], self.ids[location].split("/")[1:])
            )
        ]
        for exact in (str(given), plain_name(name)):
            if any(location == self.by_id.get(exact) for location, _ in found):
                return self.by_id[exact], self.ids[self.by_id[exact]]
        deepest = [
            location for location, path in found if plain_name(name).endswith("/" + plain_name(self.ids[location]))
        ]
        locations = deepest if len(deepest) == 1 else [location for location, _ in found]
        if len(locations) > 1:
            raise InputError(f"{name!r} could be {locations[0]} or {locations[1]}. Give more of its path.")
        return (locations[0], self.ids[locations[0]]) if locations else None
