"""Start and stop the server."""

import contextlib
import errno
import logging
import os
import re
import secrets
import socket
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import uvicorn

from featurize.errors import InputError
from featurize.files.documents import PathLike
from featurize.server.api import Api
from featurize.server.guard import Guard
from featurize.server.library import Library
from featurize.server.videos import Videos

log = logging.getLogger(__name__)
HOST = "127.0.0.1"
DEFAULT_PORT = 8765
TOKEN_VARIABLE = "FEATURIZE_TOKEN"
FIT_TOKEN = re.compile(r"[A-Za-z0-9_-]{16,}")
IDLE_CONNECTION_SECONDS = 120  # loading a model may hold up the server for longer than the default of 5
SHUTDOWN_SECONDS = 1  # for which a browser may go on reading a video


def serve(
    store: PathLike,
    *,
    port: int | None = None,
    open_browser: bool = True,
    features: str | Sequence[str] | None = None,
    text_models: Mapping[str, PathLike] | None = None,
    labels: PathLike | Sequence[str] | None = None,
    device: str = "auto",
) -> None:
    """Serve a page on which to search, browse and judge a store's clips, until Ctrl-C. It prints the page's address.

    It listens on 127.0.0.1, at `port`, or else at 8765 or any free one. The address holds a token, which is new each
    time unless $FEATURIZE_TOKEN gives one. `open_browser` opens the page, where this runs in a desktop's terminal.
    `labels` is that of `select`, and the other arguments are those of `Searcher`.

    Raises InputError where there is no store, and for a port that is in use.
    """
    library = Library(store, features, text_models, labels, device)
    with running(library, port) as address, contextlib.suppress(KeyboardInterrupt):
        log.info("Open this address in a browser. Ctrl-C stops the server.")
        print(address, flush=True)
        with tempfile.TemporaryDirectory(prefix="featurize-") as folder:
            if open_browser and _has_desktop():
                _open_in_browser(address, Path(folder))
            while True:
                time.sleep(1)


@contextlib.contextmanager
def running(library: Library, port: int | None) -> Iterator[str]:
    """Serve in the background, and give the address."""
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if not FIT_TOKEN.fullmatch(token):
        raise InputError(f"${TOKEN_VARIABLE} needs 16 or more letters, digits, hyphens or underscores.")
    with _listening(port) as listener, tempfile.TemporaryDirectory(prefix="featurize-") as folder:
        port = listener.getsockname()[1]
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits for 40 ms
        application = Guard(Api(library, Videos(Path(folder))).application(), token, port)
        config = uvicorn.Config(
            application,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,  # which would show the token
            proxy_headers=False,
            timeout_keep_alive=IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="featurize serve", daemon=True)
        thread.start()
        library.start()
        try:
            yield f"http://{HOST}:{port}/?token={token}"
        finally:
            library.stop()
            server.should_exit = True
            thread.join()


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OverflowError as error:
        raise InputError(f"`port=` is a number from 0 to 65535, not {port}.") from error
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listening(0)
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another `port=`."
        ) from error


def _has_desktop() -> bool:
    """Without one, Python would start a browser within the terminal."""
    has_display = sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.stdout.isatty() and bool(has_display)


def _open_in_browser(address: str, private_folder: Path) -> None:
    """By way of a file, because other users can read the browser's command line."""
    page = private_folder / "open.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
