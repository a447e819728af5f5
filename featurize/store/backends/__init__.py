"""The places that hold a store's bytes: a folder, a zip file, or S3. `base.py` says what they have in common."""

from pathlib import Path

from featurize.errors import InputError, import_extra
from featurize.files.locations import is_url
from featurize.store.backends.base import Backend
from featurize.store.backends.disk import Disk
from featurize.store.backends.zipped import Zipped


def backend_for(location: str) -> Backend:
    if location.startswith("s3://"):
        import_extra("s3fs", "s3")
        from featurize.store.backends.s3 import S3

        return S3(location)
    if is_url(location):
        raise InputError(f"{location}: a store is a folder, a zip file or an s3:// URL.")
    path = Path(location)
    return Zipped(path) if path.is_file() else Disk(path)
