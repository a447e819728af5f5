"""Keep other users of the machine, and other web pages, away from the server.

Everything about the store needs the token. The page keeps it in storage that only its own origin can read. A cookie
would go to every port of the machine, so the cookie here is another secret, which opens the page's own files alone.
"""

import hashlib
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)  # a tunnel may change the port
API = "/api/"
FORBIDDEN = 403
NO_TOKEN = "Open the address that `featurize serve` printed, with its token. The token is new each time that it starts."
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Wraps the application. `port` names the cookie, so that two servers do not replace each other's."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token
        self._cookie_name = f"featurize-{port}"
        self._cookie = hashlib.sha256(token.encode()).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        is_api = scope["path"].startswith(API)
        has_token = self._has_token(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
                if has_token and not is_api:
                    headers.append("Set-Cookie", f"{self._cookie_name}={self._cookie}; HttpOnly; SameSite=Lax; Path=/")
            await send(message)

        has_cookie = _is_same(request.cookies.get(self._cookie_name, ""), self._cookie)
        refusal = _why_foreign(request)
        if refusal is None and not (has_token or (has_cookie and not is_api)):
            refusal = NO_TOKEN
        answer = self._app if refusal is None else _refused(refusal, is_api)
        await answer(scope, receive, send_with_headers)

    def _has_token(self, request: Request) -> bool:
        in_header = request.headers.get("Authorization", "").partition(" ")[2]
        return _is_same(in_header, self._token) or _is_same(request.query_params.get("token", ""), self._token)


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _why_foreign(request: Request) -> str | None:
    """Another site may point a name of its own at this machine (DNS rebinding), or have the browser ask for it."""
    host = request.headers.get("Host", "")
    if not LOOPBACK_HOST.fullmatch(host):
        return "This server answers only to localhost and 127.0.0.1."
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return "This server does not answer other web pages."
    return None


def _refused(message: str, is_api: bool) -> Response:
    return JSONResponse({"error": message}, FORBIDDEN) if is_api else PlainTextResponse(message, FORBIDDEN)
