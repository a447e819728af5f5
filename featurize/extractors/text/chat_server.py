"""Ask a model behind an OpenAI-compatible server about frames. The `openai` client retries, and obeys rate limits."""

import base64
import hashlib
import io
import ipaddress
import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from featurize.errors import ClipError, InputError, import_extra, some
from featurize.extractors.text.captions import Answer
from featurize.redaction import without_secrets

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 5  # after about 0.5, 1, 2, 4 and 8 s, or as long as the server asks
CONNECT_SECONDS = 10
ANSWER_SECONDS = 240
OUTAGE_SECONDS = 60  # after the retries have failed, other clips fail at once for so long
JPEG_QUALITY = 90
LOOP_PENALTY = 0.5  # servers cannot bar a repeated run of tokens, so they are asked to avoid repeated tokens
MAX_QUOTED_CHARACTERS = 300
THOUGHTS = re.compile(r"\A(?:.*</think>|\s*<think>.*)", re.DOTALL)
# Many models refuse in their text, and not in the field that the protocol has for it.
REFUSAL = re.compile(
    r"(?:(?:I['\u2019]m |I am )?sorry[,.]? (?:but )?)?I(?: can['\u2019]?t| cannot| won['\u2019]t|(?:['\u2019]m| am)"
    r" (?:unable|not able) to) (?:help|assist|comply|fulfill?|describe|provide|process)\b",
    re.IGNORECASE,
)


class ServerUnusable(ClipError):
    """The fault is the server's, and no other clip would fare better just now."""


class ChatServer:
    """Raises InputError for a `url` that is none. One without a path gets the usual `/v1`."""

    def __init__(self, url: str) -> None:
        self.openai = import_extra("openai", "openai")
        self.name = without_secrets(url)
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or parts.query or parts.username:
            raise InputError(
                f"`server=` takes a URL such as http://localhost:8000/v1, with no password or query. A key goes into"
                f" ${KEY_VARIABLE}."
            )
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        # Frames go to this server alone: not where it redirects to, and not through a proxy if it is on this machine.
        transport = self.openai.DefaultHttpxClient(follow_redirects=False, trust_env=not _is_loopback(parts.hostname))
        self._client = self.openai.OpenAI(
            base_url=url if parts.path.strip("/") else f"{url.rstrip('/')}/v1",
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=self.openai.Timeout(ANSWER_SECONDS, connect=CONNECT_SECONDS),
            http_client=transport,
        )

    def model_names(self) -> list[str]:
        """Empty for a server that keeps no list. Raises InputError if it cannot be reached, or refuses the key."""
        try:
            return [model.id for model in self._client.with_options(max_retries=1).models.list().data]
        except (self.openai.APIConnectionError, self.openai.AuthenticationError) as error:
            raise InputError(self._cause(error)) from None
        except (self.openai.APIError, AttributeError, TypeError, ValueError):
            return []

    def only_model(self) -> str:
        """Raises InputError unless the server lists just one."""
        names = self.model_names()
        if len(names) != 1:
            raise InputError(f"{self.name} lists {some(names) or 'no model'}. Name the one to use with `model=`.")
        return names[0]

    def complete(self, model: str, frames: np.ndarray, prompt: str, **search: Any) -> Answer:
        """The answer about one clip. Raises ClipError if there is none, and ServerUnusable."""
        content = [{"type": "image_url", "image_url": {"url": _as_data_url(frame)}} for frame in frames]
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": prompt}]}]
        try:
            reply = self._client.chat.completions.create(model=model, messages=messages, temperature=0, **search)
            (choice,) = reply.choices
            text = THOUGHTS.sub("", choice.message.content or "").strip()
        except self.openai.APIError as error:
            # The server may have failed on this clip alone.
            is_about_the_clip = getattr(error, "status_code", None) in (400, 413, 422, 500)
            raise (ClipError if is_about_the_clip else ServerUnusable)(self._cause(error)) from None
        except (AttributeError, TypeError, ValueError):
            raise ClipError(f"the reply of {self.name} is no chat completion") from None
        if choice.message.refusal or choice.finish_reason == "content_filter" or REFUSAL.match(text):
            raise ClipError(f"{model} refused it: {self._quoted(choice.message.refusal or text or 'a content filter')}")
        is_cut = choice.finish_reason == "length"
        if not text:
            advice = ". A model that thinks first needs more `max_tokens=`" if is_cut else ""
            raise ClipError(f"{model} gave an empty answer{advice}")
        return Answer(text, is_cut)

    def _cause(self, error: Any) -> str:
        if isinstance(error, self.openai.APIConnectionError):
            return f"{self.name} does not answer ({self._quoted(error.__cause__ or error)})"
        status = getattr(error, "status_code", None)
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        advice = f". Check ${KEY_VARIABLE}" if status in (401, 403) else ""
        return f"{self.name} answers with status {status} ({self._quoted(said or error)}){advice}"

    def _quoted(self, said: object) -> str:
        """A server may repeat the key in its complaint, and the causes of failures are kept in the store."""
        text = str(said).replace(self._key, "...") if self._key else str(said)
        printable = "".join(filter(str.isprintable, " ".join(text.split())))
        return printable[:MAX_QUOTED_CHARACTERS]


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _as_data_url(frame: np.ndarray) -> str:
    jpeg = io.BytesIO()
    Image.fromarray(frame).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


class ServedModel:
    """An `Answerer` with several requests in flight.

    When one clip fails, each clip of its batch is asked about again, alone. So the replies of a batch that failed are
    kept until then, and nothing is sent, or paid for, twice.
    """

    has_chat_template = True

    def __init__(self, server: ChatServer, model: str, requests: int) -> None:
        self.server = server
        self.model = model
        self.requests = requests
        self._replies: dict[tuple[bytes, str, int], Future[Answer]] = {}
        self._outage = ServerUnusable()
        self._outage_ends = 0.0

    def without_special_tokens(self, text: str) -> str:
        return text

    def answer(
        self,
        clips: np.ndarray,
        prompts: Sequence[str],
        max_tokens: int,
        is_enough: Callable[[str], bool] | None = None,
        no_repeat_ngram_size: int = 0,
        seconds: Sequence[float] | None = None,
        again: Sequence[int] | None = None,
    ) -> list[Answer]:
        """Raises the ClipError of the first clip that has no answer."""
        search: dict[str, Any] = {"max_tokens": max_tokens}
        if no_repeat_ngram_size:
            search["frequency_penalty"] = LOOP_PENALTY
        keys = [
            (hashlib.sha256(own.tobytes()).digest(), prompt, no_repeat_ngram_size)
            for own, prompt in zip(clips, prompts)
        ]
        if len(clips) > 1 and again is None:
            self._replies.clear()
        pool = ThreadPoolExecutor(self.requests)
        try:
            for key, frames, prompt in zip(keys, clips, prompts):
                if key not in self._replies:
                    self._replies[key] = pool.submit(self._complete, frames, prompt, search)
            pool.shutdown()
        except BaseException:  # such as a second Ctrl-C
            self._replies.clear()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
        replies = [self._replies.pop(key) if len(keys) == 1 else self._replies[key] for key in keys]
        return [reply.result() for reply in replies]

    def _complete(self, frames: np.ndarray, prompt: str, search: dict[str, Any]) -> Answer:
        if time.monotonic() < self._outage_ends:
            raise ServerUnusable(str(self._outage))
        try:
            return self.server.complete(self.model, frames, prompt, **search)
        except ServerUnusable as error:
            self._outage = error
            self._outage_ends = time.monotonic() + OUTAGE_SECONDS
            raise
