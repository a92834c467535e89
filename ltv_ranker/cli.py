"""The `ltv-ranker` command, for a host that has this distribution alone."""

import argparse
import logging
import sys
from importlib.util import find_spec
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.workspace import RankerWorkspace

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
TLS_HELP = "Serve HTTPS with the private key and the certificate chain in this PEM file."


def main() -> None:
    """Run `ltv-ranker serve`, which takes the options of `ltv serve`. Invalid input exits with status 1."""
    parser = argparse.ArgumentParser(prog="ltv-ranker", description="Rank auctions with the promoted artifacts.")
    commands = parser.add_subparsers(required=True, dest="command")
    serve_parser = commands.add_parser("serve", help="Rank and recall over HTTP.")
    serve_parser.add_argument("--home", metavar="DIR", help="The workspace; LTV_HOME or ./workspace by default.")
    serve_parser.add_argument(
        "--host", default=DEFAULT_HOST, help="Any address but loopback needs a token in LTV_TOKEN."
    )
    serve_parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="0 selects a free port.")
    serve_parser.add_argument("--decisions", type=Path, metavar="DIR", help="Write impressions and candidates here.")
    serve_parser.add_argument("--tls", type=Path, metavar="FILE", help=TLS_HELP)
    options = parser.parse_args()
    if not 0 <= options.port <= 65535:
        serve_parser.error(f"--port must be from 0 to 65535, not {options.port}.")
    if not find_spec("fastapi"):
        sys.exit("ltv-ranker: The HTTP server is not installed. Install this package with its extra `server`.")
    from ltv_ranker.server.listener import run_server

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        run_server(RankerWorkspace.open(options.home), options.host, options.port, options.decisions, options.tls)
    except (InvalidInputError, OSError) as error:
        sys.exit(f"ltv-ranker: {error}")
