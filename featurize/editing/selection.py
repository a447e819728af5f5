"""Find the clips of a store that a manifest lists."""

from featurize.clip import Clip
from featurize.files.documents import PathLike
from featurize.inputs.identity import StoredVideos, settle_against
from featurize.inputs.manifest import read_manifest
from featurize.store.store import Store


def listed_in(manifest: PathLike, store: Store) -> dict[str, Clip]:
    """The manifest's lines, by the id that each has in the store. Lines that the store lacks are left out."""
    lines = settle_against(read_manifest(manifest), StoredVideos(store, need_videos=False))
    by_span = {clip.span(): clip.id for clip in store.clips() if clip.video}
    listed = {}
    for line in lines:
        clip_id = line.id if line.id in store.manifest else None
        if clip_id is None and line.made_up.id:  # the store may know the same video and span by a user's own id
            clip_id = by_span.get(line.without_secrets().span())
        if clip_id is not None:
            listed[clip_id] = line
    return listed
