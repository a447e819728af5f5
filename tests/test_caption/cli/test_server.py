"""`caption describe --server`, against a stand-in for an OpenAI-compatible server on loopback."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from making import run, write_video
from PIL import Image

import caption
import featurize
from featurize.pipeline import pipeline_of

KEY = "made-up-key-123"
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def completion(text, finish_reason="stop", **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text, **message}}
    return 200, {"choices": [choice]}


class Handler(BaseHTTPRequestHandler):
    """It names the colour of the first frame. `server.scripts` has other replies, by colour, to give first."""

    def do_GET(self):
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.reply(401, {"error": {"message": f"wrong key: {self.headers['Authorization']}"}})
        else:
            self.reply(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        picture = request["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2]
        colour = list(COLOURS)[np.asarray(Image.open(io.BytesIO(base64.b64decode(picture)))).mean((0, 1)).argmax()]
        self.server.asked.append((colour, self.path, request))
        if self.server.all_in_flight:
            self.server.all_in_flight.wait(timeout=60)
        script = self.server.scripts.get(colour)
        self.reply(*script.pop(0) if script else completion(f"It is {colour}. And more"))

    def reply(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.url = f"http://127.0.0.1:{own.server_port}"
        own.key = KEY
        own.models = ["some/model"]
        own.scripts = {}
        own.asked = []
        own.all_in_flight = None
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each has a white corner, or it would be a blank screen, which no model is asked about."""
    folder = tmp_path_factory.mktemp("videos")
    for name, colour in COLOURS.items():
        picture = np.full((48, 64, 3), colour, np.uint8)
        picture[:8, :8] = 255
        Image.fromarray(picture).save(folder / f"{name}.png")
    return sorted(folder.iterdir())


def describe(server, videos, **options):
    return {own.id: own.error or own.text for own in caption.describe(videos, server=server.url, size=32, **options)}


def test_several_requests_are_in_flight_and_the_store_keeps_no_url_or_key(server, videos, tmp_path):
    server.all_in_flight = threading.Barrier(3)
    black = write_video(tmp_path / "black.mp4", colour=(0, 0, 0), sound=False)
    command = ["caption", "describe", *videos, black, "--server", server.url, "--store", tmp_path / "s.zarr"]
    lines = run(*command).stdout.splitlines()
    assert sorted(lines) == ["black: A blank black screen.", *(f"{name}: It is {name}." for name in sorted(COLOURS))]
    _, path, request = server.asked[0]
    assert (path, request["model"], request["temperature"]) == ("/v1/chat/completions", "some/model", 0)
    assert [part["type"] for part in request["messages"][0]["content"]] == ["image_url"] * 4 + ["text"]
    assert "4 already" in run(*command, "--requests", 2).stderr and len(server.asked) == 3
    stored = b"".join(path.read_bytes() for path in (tmp_path / "s.zarr").rglob("*") if path.is_file())
    assert KEY.encode() not in stored and server.url.encode() not in stored
    remade = pipeline_of({"caption": featurize.open_store(tmp_path / "s.zarr").recipe("caption")})
    with pytest.raises(featurize.InputError, match="Name it with `server=`"):
        featurize.Featurizer(remade)


def test_rate_limits_and_passing_faults_are_retried(server, videos):
    server.scripts = {"red": [(429, {}), (503, {}), (429, {})]}
    assert describe(server, videos) == {name: f"It is {name}." for name in COLOURS}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(None, refusal="Not this."), "refused it: Not this."),
        (completion("", "content_filter"), "refused it: a content filter"),
        (completion("I'm sorry, but I can't help with that."), "refused it: I'm sorry"),
        (completion("<think>Let me see", "length"), "needs more `max_tokens=`"),
        ((400, {"error": {"message": f"too large for {KEY}"}}), "status 400 (too large for ...)"),
        ((200, {"choices": []}), "is no chat completion"),
    ],
)
def test_a_clip_without_an_answer_fails_alone_and_nothing_is_sent_twice(server, videos, tmp_path, reply, cause):
    server.scripts = {"green": [reply]}
    texts = describe(server, videos, store=tmp_path / "s.zarr")
    assert cause in texts.pop("green")
    assert texts == {"red": "It is red.", "blue": "It is blue."} and len(server.asked) == 3
    assert describe(server, videos, store=tmp_path / "s.zarr")["green"] == "It is green." and len(server.asked) == 4


def test_thoughts_and_broken_sentences_are_left_out(server, videos):
    server.scripts = {"red": [completion("A red, red, red", "length")], "blue": [completion("<think>Hm.</think> Sky.")]}
    assert describe(server, videos) == {"red": "It is red.", "green": "It is green.", "blue": "Sky."}
    server.scripts = {"red": [completion("It is red. It also", "length")]}
    assert describe(server, videos, prompt="What?")["red"] == "It is red."


@pytest.mark.parametrize("status", [404, 307])
def test_a_server_that_cannot_serve_is_not_asked_about_each_clip_or_followed(server, videos, status):
    server.scripts = {name: [(status, {})] for name in COLOURS}
    assert all(f"status {status}" in text for text in describe(server, videos, requests=1).values())
    assert len(server.asked) == 1


def test_what_is_wrong_is_named_before_any_frame_is_sent(server, videos):
    def error(*arguments):
        return run("caption", "describe", *videos, *arguments, status=2).stderr

    server.models = ["one", "other"]
    assert "lists one, other. Name the one to use with --model" in error("--server", server.url)
    server.key = "another"
    refused = error("--server", server.url, "--model", "one")
    assert "OPENAI_API_KEY" in refused and KEY not in refused
    with_password = error("--server", server.url.replace("//", "//me:hidden@"))
    assert "takes a URL" in with_password and "hidden" not in with_password
    assert "--requests goes with --server" in error("--requests", 2)
    assert not server.asked


def test_frames_for_a_server_on_this_machine_pass_no_proxy(server, videos, monkeypatch):
    """The server plays the proxy too, which would be asked for the whole URL."""
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    describe(server, videos[:1])
    assert [path for _, path, _ in server.asked] == ["/v1/chat/completions"]
