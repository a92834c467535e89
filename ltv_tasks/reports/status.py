"""The status page, with the problems, the champions, the days and the history, and the page of one day."""

from calendar import Calendar
from dataclasses import dataclass
from datetime import date

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import ValidationResult
from ltv_tasks.reports import actions
from ltv_tasks.reports.checks import sort_results
from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.status_model import WorkspaceStatus
from ltv_tasks.reports.trends import draw_day_charts, draw_version_charts
from ltv_tasks.reports.viewer import Viewer

# Most severe first: a day is shown in the first of these states that any of its tables is in.
# The symbols make the states distinguishable without colour.
STATE_SYMBOLS = {"blocked": "✕", "missing": "?", "stale": "↻", "lost": "–", "provisional": "…", "complete": ""}


@dataclass(frozen=True)
class CalendarMonth:
    """The month that begins on `first_day`, as whole `weeks` that may include days of the adjacent months."""

    first_day: date
    weeks: list[list[date]]


def render_status_page(viewer: Viewer, workspace: Workspace, status: WorkspaceStatus) -> str:
    """Return the HTML page of the `status` of `workspace`."""
    severity_order = list(STATE_SYMBOLS)
    day_states: dict[date, str] = {}
    for partitions in status.days.values():
        for day, partition in partitions.items():
            day_states[day] = min(partition.state, day_states.get(day, "complete"), key=severity_order.index)
    first_days = sorted({day.replace(day=1) for day in day_states})
    events = [(kind, event) for kind, artifact in status.artifacts.items() for event in artifact.history]
    events.sort(key=lambda kind_and_event: kind_and_event[1].occurred_at, reverse=True)
    partitions_by_subject = [
        *((table, None, partition) for table, partition in status.tables.items()),
        *((table, day, partition) for table, days in status.days.items() for day, partition in days.items()),
    ]
    return render_template(
        "status.html",
        viewer=viewer,
        status=status,
        day_states=day_states,
        state_symbols=STATE_SYMBOLS,
        months=[CalendarMonth(day, Calendar().monthdatescalendar(day.year, day.month)) for day in first_days],
        decided_partitions=[subject for subject in partitions_by_subject if subject[2].decision],
        events=events,
        day_charts=draw_day_charts(workspace, status),
        version_charts=draw_version_charts(workspace, status),
        load_action=actions.LOAD_FORM_ACTION,
        create_rollback_action=actions.create_rollback_action,
    )


def render_day_page(viewer: Viewer, status: WorkspaceStatus, day: date, results: list[ValidationResult]) -> str:
    """Return the HTML page of the partitions of `day` in `status`, and of its validation `results`."""
    return render_template(
        "day.html",
        viewer=viewer,
        day=day,
        partitions={table: days[day] for table, days in status.days.items() if day in days},
        results=sort_results(results),
        load_action=actions.create_load_action(day, day),
    )
