"""Workspaces that earlier releases wrote."""

import tarfile
from pathlib import Path


def extract_format_1(directory):
    """Extract `workspace/`, `next_day/` and `expected/` into `directory`, and return it."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "format_1" / "workspace.tar.xz") as archive:
        archive.extractall(directory)
    return directory
