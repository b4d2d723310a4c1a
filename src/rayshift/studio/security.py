"""Refuses requests from other sites, without the token, or of excessive size."""

import re
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 50_000_000
MAX_JSON_BYTES = 1_000_000  # an edit request holds every brush stroke
LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Checks each request before it is read, and adds RESPONSE_HEADERS to each response.

    Args:
        app: The application to protect.
        token: Value that API requests must send as `X-Token`. None restricts `Host` to loopback.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        handler = self.app
        if refusal := self._find_refusal(scope):
            status, detail = refusal
            handler = JSONResponse({"detail": detail}, status)
        await handler(scope, receive, send_with_headers)

    def _find_refusal(self, scope: Scope) -> tuple[HTTPStatus, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # After DNS rebinding, another site's requests would pass as same-origin.
        if self.token is None and not LOOPBACK_HOST.fullmatch(host):
            return HTTPStatus.FORBIDDEN, "the studio answers only to localhost"
        if not scope["path"].startswith("/api"):
            return None
        origin_host = headers.get("origin", f"//{host}").partition("//")[2]
        fetch_site = headers.get("sec-fetch-site", "none")
        if origin_host != host or fetch_site not in ("same-origin", "none"):
            return HTTPStatus.FORBIDDEN, "requests from other sites are refused"
        sent_token = headers.get("x-token", "")
        if self.token and not secrets.compare_digest(sent_token.encode(), self.token.encode()):
            detail = "open the whole address that the studio printed, token included"
            return HTTPStatus.UNAUTHORIZED, detail
        if "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED, "a request must have a Content-Length header"
        max_bytes = MAX_UPLOAD_BYTES if scope["method"] == "PUT" else MAX_JSON_BYTES
        if (byte_count := int(headers.get("content-length", 0))) > max_bytes:
            detail = f"an upload must be at most {max_bytes / 1e6:g} MB, got {byte_count / 1e6:.1f}"
            return HTTPStatus.CONTENT_TOO_LARGE, detail
        return None
