"""The `ltv` command. Each subcommand imports its task when it runs, so that help and status start quickly."""

import gc
import logging
import sys
from typing import override

from ltv_ranker.errors import InvalidInputError

# Importing a module registers its commands.
from ltv_tasks.cli import bandit, data, dbt, decide, deploy, experiment, operate, pipeline, serve  # noqa: F401
from ltv_tasks.cli.app import app


class _StderrHandler(logging.Handler):
    """Looks up sys.stderr for each record, since a progress bar redirects it while it is displayed."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`."""
        print(record.getMessage(), file=sys.stderr)


def main() -> None:
    """Run the command in sys.argv. An InvalidInputError or OSError prints its message and exits with status 1."""
    gc.set_threshold(50_000)  # the libraries hold a million objects, which the default threshold scans repeatedly
    for package in ("ltv_tasks", "ltv_ranker"):
        logger = logging.getLogger(package)
        logger.addHandler(_StderrHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        app()
    except (InvalidInputError, OSError) as error:
        sys.exit(f"ltv: {error}")
