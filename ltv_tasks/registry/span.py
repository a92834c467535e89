"""The stored format of the span: the days that were requested for loading. It cannot be derived from the logs."""

from datetime import date
from typing import Self

from pydantic import Field, TypeAdapter

from ltv_ranker.files import write_text
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace

SPAN_FILE = "span.json"


class Span(StoredModel):
    """The days from `first_day` to `last_day`, inclusive.

    Attributes:
        skipped_days: The days among them that had landed rows when the span grew over them, and were never requested.
            A day that had no rows is not skipped, so its late files are loaded.
    """

    first_day: date = Field(alias="first")
    last_day: date = Field(alias="last")
    skipped_days: list[date] = Field([], alias="skipped")

    def __contains__(self, day: date) -> bool:
        return self.first_day <= day <= self.last_day and day not in self.skipped_days

    def add_days(self, requested_days: list[date], landed_days: list[date]) -> Self:
        """Return the span that also has `requested_days`, and skips the other `landed_days` over which it grows."""
        first_day = min(self.first_day, *requested_days)
        last_day = max(self.last_day, *requested_days)
        skipped_days = {day for day in landed_days if first_day <= day <= last_day and day not in self}
        skipped_days = skipped_days.union(self.skipped_days).difference(requested_days)
        return type(self)(first_day=first_day, last_day=last_day, skipped_days=sorted(skipped_days))


def read_span(workspace: Workspace) -> Span | None:
    """Read the span of `workspace`, or return None if it has none."""
    path = workspace.records_directory / SPAN_FILE
    return Span.model_validate_json(path.read_bytes()) if path.exists() else None


def write_span(workspace: Workspace, span: Span) -> None:
    """Replace the span of `workspace` atomically."""
    write_text(workspace.records_directory / SPAN_FILE, span.model_dump_json(indent=1))


def migrate_span(workspace: Workspace) -> None:
    """Move the pair of dates that release 0.1 kept in data/ to the records of `workspace`, if it exists."""
    old_path = workspace.data_directory / SPAN_FILE
    if not old_path.exists():
        return
    if not read_span(workspace):
        first_day, last_day = TypeAdapter(tuple[date, date]).validate_json(old_path.read_bytes())
        write_span(workspace, Span(first_day=first_day, last_day=last_day))
    old_path.unlink()
