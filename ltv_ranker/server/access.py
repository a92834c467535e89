"""Access control: a client must be on the loopback interface, or send the bearer token."""

import hmac
import os
import re
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ltv_ranker.errors import InvalidInputError

TOKEN_VARIABLE = "LTV_TOKEN"
MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or localhost."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(host: str) -> str | None:
    """Return the token in LTV_TOKEN, or None if it is unset, for a server that listens on `host`.

    Raises:
        InvalidInputError: If the token is malformed, or is unset although `host` is not loopback.
    """
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise InvalidInputError(
            f"Other machines could reach {host!r}. Put a secret in {TOKEN_VARIABLE}, or use 127.0.0.1."
        )
    if token and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InvalidInputError(f"{TOKEN_VARIABLE} needs at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces.")
    return token or None


@dataclass(frozen=True, repr=False)
class AccessMiddleware:
    """Requires `token`, or a loopback Host header if it is None, before `app` reads a request's body."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on, unless it lacks the token or names another host."""
        error_response = self._check_access(Headers(scope=scope)) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive, send)

    def _check_access(self, headers: Headers) -> JSONResponse | None:
        """Return the error response for a request with `headers`, or None if it is allowed."""
        if self.token:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(credentials.strip().encode(), self.token.encode()):
                return None
            detail = f"Send the server's {TOKEN_VARIABLE} in the header `Authorization: Bearer <token>`."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A web page can reach a loopback port under its own domain, and so can a proxy that serves other machines.
        host = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
        if is_loopback(host):
            return None
        return JSONResponse({"detail": f"Without {TOKEN_VARIABLE}, only localhost and loopback addresses work."}, 403)
