"""The status of a workspace, as `ltv status --json` prints it: its days, its champions and its problems."""

import re
import textwrap
from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field, computed_field, field_validator

from ltv_ranker.artifacts.registry_state import RegistryEvent
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.airflow.run_days import MAX_LIVE_LOG_AGE
from ltv_tasks.registry.partition_index import PartitionState
from ltv_tasks.registry.records import DecisionType
from ltv_tasks.reports.actions import (
    BUILD_LABELS,
    Action,
    create_build_action,
    create_decision_action,
    create_load_action,
)


class PartitionStatus(StoredModel):
    """One day of an event table, or the whole of any other table. It is "stale" if it changed since the last build.

    Attributes:
        decision: The operator's decision that determines the state, if one does.
        allowed_decisions: The decisions that can be recorded on it.
        is_skipped: Whether it is missing because its landed files were not loaded.
    """

    state: PartitionState | Literal["stale"] = Field(alias="state")
    row_count: int = Field(alias="rows")
    rejected_row_count: int = Field(alias="set_aside")
    reason: str = Field(alias="reason")
    decision: DecisionType | None = Field(None, alias="decision", exclude=True)
    allowed_decisions: list[DecisionType] = Field([], alias="allowed_decisions", exclude=True)
    is_skipped: bool = Field(False, alias="skipped", exclude=True)

    def list_actions(self, table: str, day: date | None, last_day: date | None = None) -> list[Action]:
        """Return what an operator can do about this partition: `day` of `table` or, for None, the whole table.

        `last_day` is the end of the consecutive days that are in the same state.
        """
        if day and self.is_skipped:
            return [create_load_action(day, last_day or day)]
        decisions: list[str] = ["undo"] if self.decision else []
        if self.state in ("missing", "blocked"):
            decisions += self.allowed_decisions
        build_actions = [create_build_action(self.state)] if self.state in BUILD_LABELS else []
        return build_actions + [create_decision_action(decision, table, day) for decision in decisions]


class Problem(StoredModel):
    """A `subject` whose `state` needs an operator's attention, and the `actions` that settle it.

    Attributes:
        day: The day that it concerns. For a range of days, it is the first of them.
        page: The path segments under /ltv of the page with its details, if there is one.
    """

    subject: str = Field(alias="subject")
    state: str = Field(alias="state")
    reason: str = Field(alias="reason")
    day: date | None = Field(None, alias="day")
    actions: list[Action] = Field([], alias="actions")
    page: tuple[str, ...] = Field((), alias="page", exclude=True)

    @field_validator("reason")
    @classmethod
    def _remove_title_line(cls, reason: str) -> str:
        """Remove the first line of a block message, which only repeats the subject and the state."""
        return textwrap.dedent(re.sub(r"\A.* is (blocked|missing):\n", "", reason))


class ArtifactStatus(StoredModel):
    """The registry of one artifact kind.

    Attributes:
        data_through: The end of the data that the champion learned from, in UTC.
        summary: The headline figures in the champion's manifest.
        integrity_error: Why the champion or the registry state cannot be read, if it is damaged.
        is_held: Whether a rollback keeps new versions from being promoted.
        rollback_target: The version that a rollback restores by default.
        awaiting_approval: The version that awaits approval.
    """

    champion: str | None = Field(None, alias="champion")
    data_through: datetime | None = Field(None, alias="data_through")
    summary: dict[str, Any] = Field({}, alias="summary")
    integrity_error: str | None = Field(None, alias="damage")
    is_held: bool = Field(False, alias="held")
    rollback_target: str | None = Field(None, alias="rollback_target")
    awaiting_approval: str | None = Field(None, alias="awaiting_approval")
    versions: list[str] = Field(alias="versions")
    history: list[RegistryEvent] = Field([], alias="history")


class WorkspaceStatus(StoredModel):
    """The status of a whole workspace. The names of its computed fields are keys of its JSON.

    Attributes:
        days: The partitions of each event table.
        tables: The tables without days.
        artifacts: The registries, by artifact kind.
        read_at: When it was read.
        problems: What needs attention.
        heavy_user_ids: The heaviest of the users that the value champion's training left out.
    """

    timezone: str = Field(alias="timezone")
    days: dict[str, dict[date, PartitionStatus]] = Field(alias="days")
    tables: dict[str, PartitionStatus] = Field(alias="tables")
    artifacts: dict[str, ArtifactStatus] = Field(alias="artifacts")
    read_at: datetime = Field(alias="read_at", exclude=True)
    problems: list[Problem] = Field([], alias="problems")
    heavy_user_ids: list[str] = Field([], alias="heavy_users")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def champions(self) -> dict[str, str | None]:
        """The champion's version by artifact kind, or None where nothing is promoted."""
        return {kind: artifact.champion for kind, artifact in self.artifacts.items()}

    @property
    def last_day(self) -> date | None:
        """The newest loaded day that is not provisional, or None if there is none."""
        days = (day for days in self.days.values() for day, status in days.items() if status.state != "provisional")
        return max(days, default=None)

    @property
    def is_log_live(self) -> bool:
        """Whether more days are expected: `last_day` is recent, or was so while the pipeline ran."""
        event_times = (event.occurred_at for artifact in self.artifacts.values() for event in artifact.history)
        first_run_day = min([self.read_at, *event_times]).date()
        return self.last_day is not None and first_run_day <= self.last_day + MAX_LIVE_LOG_AGE

    @property
    def headline(self) -> str:
        """One line that says whether all is well."""
        if len(self.problems) == 1:
            return "1 problem needs attention."
        if self.problems:
            return f"{len(self.problems)} problems need attention."
        if not self.last_day:
            return "Only the current day is loaded." if any(self.days.values()) else "No day is loaded yet."
        if not self.is_log_live:
            return f"All is well. The log is historical, and is built up to {self.last_day}."
        return f"All is well. The log is loaded and built up to {self.last_day}."
