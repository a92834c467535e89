"""The listening socket and the Uvicorn server."""

import logging
import signal
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.access import read_token
from ltv_ranker.server.app import create_app
from ltv_ranker.workspace import RankerWorkspace

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 10  # a stalled client must not prevent the last flush of decisions
KEEP_ALIVE_SECONDS = 75  # above a load balancer's typical 60, so that it never reuses a closing connection


def run_server(
    workspace: RankerWorkspace, host: str, port: int, decisions_directory: Path | None, tls_path: Path | None = None
) -> None:
    """Serve `workspace` on `host` and `port` until a signal arrives, and log decisions to `decisions_directory`.

    Args:
        tls_path: A PEM file with the private key and the certificate chain for HTTPS, or None for plain HTTP.

    Raises:
        InvalidInputError: If the address cannot be bound, `host` needs a token that LTV_TOKEN does not hold, or
            `tls_path` cannot be used.
    """
    app = create_app(workspace, read_token(host), decisions_directory)
    config = uvicorn.Config(
        app,
        log_level="warning",
        ws="none",
        lifespan="on",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        ssl_certfile=tls_path,
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidInputError(
            f"--tls {tls_path} must be a PEM file with a private key and its certificate chain: {error.strerror}."
        ) from None
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    url_host = f"[{host}]" if is_ipv6 else host
    try:
        listener = socket.create_server((host, port), family=family, backlog=config.backlog)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on {url_host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    # With Nagle's algorithm, a response's body can wait 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _shut_down_on_hangup()
    with listener, suppress(KeyboardInterrupt):
        scheme = "https" if tls_path else "http"
        log.info("Serving %s at %s://%s:%d", workspace.home, scheme, url_host, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])


def _shut_down_on_hangup() -> None:
    """Make SIGHUP shut down as gracefully as SIGTERM, unless it is ignored, as under nohup."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
