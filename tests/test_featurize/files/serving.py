"""A web server on loopback that also speaks as the Hugging Face Hub does, and that can be made to fail."""

import contextlib
import hashlib
import http.server
import json
import threading

COMMIT = "c0ffee" + "0" * 34


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers.get("Range")))
        server.authorizations.add(self.headers.get("Authorization"))
        fault = server.faults.pop(0) if server.faults else server.lasting_fault
        content = server.content_at(self.path)
        if fault == "silent":
            server.closing.wait()
        elif fault == 429:
            self.send_response(429)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif isinstance(fault, int):
            self.send_error(fault)
        elif content is None:
            self.send_error(404)
        else:
            self.send_content(content, fault)

    do_HEAD = do_GET

    def send_content(self, content, fault):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("Content-Type", "text/html" if fault == "page" else "application/octet-stream")
        self.end_headers()
        if self.command == "HEAD":
            return
        stop = len(content) // 2 if fault == "cut" else len(content)
        self.wfile.write(content[start:stop])

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Serves `files` by name, and as the files of any repository. Each of `faults` spoils one request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.commit = COMMIT
        self.faults = []
        self.lasting_fault = None
        self.requests = []
        self.authorizations = set()
        self.closing = threading.Event()

    def content_at(self, path):
        if "/tree/main" in path:  # as some mirrors do, it lists no commit
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in self.files.items()
            ]
            return json.dumps(listing).encode()
        if "/resolve/" in path:
            return self.files.get(path.partition("/resolve/")[2].partition("/")[2])
        return self.files.get(path.rpartition("/")[2])

    def downloads_of(self, name):
        return sum(method == "GET" and path.endswith(f"/{name}") for method, path, _ in self.requests)


@contextlib.contextmanager
def serving(tls_context=None):
    with Server() as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
