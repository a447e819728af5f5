"""Temporary TLS credentials in files, for workers that start on other machines."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from distributed import Security

OWNER_ONLY = 0o600


@contextlib.contextmanager
def temporary_keys(parent: Path) -> Iterator[Security]:
    """New credentials for every role of a Dask cluster, in a folder under `parent` that is removed afterwards.

    Only the owner can read the folder and its files. Raises OSError if they cannot be written.
    """
    in_memory = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".featurize-keys-", dir=parent) as folder:
        # The certificate is self-signed, so it is its own authority, and all roles share it.
        certificate = _write_private(Path(folder, "certificate.pem"), in_memory.tls_ca_file)
        key = _write_private(Path(folder, "key.pem"), in_memory.tls_worker_key)
        files = {"tls_ca_file": certificate}
        for role in ("client", "scheduler", "worker"):
            files[f"tls_{role}_cert"] = certificate
            files[f"tls_{role}_key"] = key
        yield Security(require_encryption=True, **files)


def _write_private(path: Path, text: str) -> str:
    path.touch(OWNER_ONLY, exist_ok=False)
    path.write_text(text, "ascii")
    return os.fspath(path)
