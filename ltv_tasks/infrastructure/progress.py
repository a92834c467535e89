"""Progress indicators, which are shown only if standard error is a terminal."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.progress import track

console = Console(stderr=True)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items` with a progress bar labelled `description`. `total` is their count, if they have no len."""
    return track(items, description, total, console=console, transient=True) if console.is_terminal else items


def show_spinner(description: str) -> AbstractContextManager[object]:
    """Return a context manager that shows a spinner labelled `description`, for work of unknown duration."""
    return console.status(description) if console.is_terminal else nullcontext()
