"""Who may reach a server: not the pages of other sites, and, if there is a key, only those who hold it."""

import ipaddress
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

HEALTH_PATH = "/health"


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """An error in the form that OpenAI's clients read."""
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    text = message.encode(errors="replace").decode()
    return JSONResponse({"error": {"message": text, "type": kind, "param": None, "code": None}}, status, headers)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Middleware that refuses a request before its body is read.

    Args:
        local_only: Refuse other host names than this machine's. Any site can point its own name at 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, local_only: bool, api_key: str | None = None) -> None:
        self.app, self.local_only, self.api_key = app, local_only, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> JSONResponse | None:
        host = headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self.local_only and not is_loopback(name):
            return error_response(403, "This server answers only to localhost and loopback addresses.")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return error_response(403, "The pages of other sites may not call this server.")
        if self.api_key is not None and path != HEALTH_PATH:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.encode("latin-1"), self.api_key.encode()):
                message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
                return error_response(401, message, {"WWW-Authenticate": "Bearer"})
        return None
