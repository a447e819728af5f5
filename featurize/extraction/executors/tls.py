"""Temporary TLS credentials for the clusters that we start: in memory, or in files for other machines."""

import contextlib
import os
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Security

OWNER_ONLY = 0o600


def temporary_credentials() -> Security:
    """New credentials for every role of a Dask cluster, in memory."""
    return _Credentials.temporary()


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
        yield _Credentials(require_encryption=True, **files)


def _write_private(path: Path, text: str) -> str:
    path.touch(OWNER_ONLY, exist_ok=False)
    path.write_text(text, "ascii")
    return os.fspath(path)


class _Credentials(Security):
    """Dask's credentials, whose connections use our socket class."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        arguments = super().get_connection_args(role)
        arguments["ssl_context"].sslsocket_class = _SocketThatFailsAlone
        return arguments

    def get_listen_args(self, role: str) -> dict[str, Any]:
        arguments = super().get_listen_args(role)
        arguments["ssl_context"].sslsocket_class = _SocketThatFailsAlone
        return arguments


class _SocketThatFailsAlone(ssl.SSLSocket):
    """Keeps one broken connection from breaking the others of its thread.

    Recent OpenSSL leaves a system error in the thread's error queue, and Python then raises it for healthy sockets too
    (https://github.com/python/cpython/issues/148594). The scheduler and the client share a thread, so one dead worker
    would end the run.
    """

    def send(self, *arguments: Any, **options: Any) -> int:
        with _errors_cleared():
            return super().send(*arguments, **options)

    def read(self, *arguments: Any, **options: Any) -> Any:
        with _errors_cleared():
            return super().read(*arguments, **options)

    def do_handshake(self, *arguments: Any, **options: Any) -> None:
        with _errors_cleared():
            super().do_handshake(*arguments, **options)


@contextlib.contextmanager
def _errors_cleared() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, ssl.SSLError):  # for which Python empties the queue itself
            # Python has no call that only empties the queue, but does so whenever it makes a TLS object.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
        raise
