"""Videos on a server that fails."""

import socketserver
import threading

import pytest

from featurize import InputError, find_clips


class Dropping(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(4096)


def test_a_dropped_connection_is_an_error_that_names_the_url():
    with socketserver.TCPServer(("127.0.0.1", 0), Dropping) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(InputError, match=r"/watch.*disconnected"):
                find_clips(f"http://127.0.0.1:{server.server_address[1]}/watch?v=1")
        finally:
            server.shutdown()
