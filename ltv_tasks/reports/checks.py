"""Selection of stored validation results by day or by DAG run, and the pages that show them."""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from pathlib import Path

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import BUILDING_DAG_IDS
from ltv_tasks.registry.validation_results import ValidationResult
from ltv_tasks.reports.page import parse_day, render_template
from ltv_tasks.reports.viewer import Viewer

GATE_SUITE_BY_DAG_ID = {"ltv_train": "value_gate", "bandit_refresh": "bandit_gate"}


def read_stored_results(
    workspace: Workspace, predicate: Callable[[Path], bool] | None = None
) -> list[ValidationResult]:
    """Read the validation results of `workspace`, or only those whose file path satisfies `predicate`."""
    paths = filter(predicate, (workspace.reports_directory / "checks").glob("*/*.json"))
    return [ValidationResult.model_validate_json(path.read_bytes()) for path in paths]


def find_results_for_days(workspace: Workspace, first_day: date, last_day: date) -> list[ValidationResult]:
    """Read the results of `workspace` whose subject is a day from `first_day` to `last_day`, inclusive."""
    return read_stored_results(workspace, lambda path: _is_in_day_range(path, first_day, last_day))


def find_results_for_run(
    workspace: Workspace, dag_id: str, run_interval: tuple[datetime, datetime], day_range: tuple[date, date] | None
) -> list[ValidationResult]:
    """Read the results for the days that a run loaded, and those that its DAG's suites wrote during the run.

    Unchanged data is not validated again. So a run of a DAG with a gate that wrote no result gets the gate's last
    result before the end of the run.

    Args:
        workspace: Where the results are stored.
        dag_id: The run's DAG.
        run_interval: The start and the end of the run, with a time zone.
        day_range: The first and the last day that the run loaded, or None if it is not an ingest run.
    """
    started_at, ended_at = run_interval
    gate_suite = GATE_SUITE_BY_DAG_ID.get(dag_id)

    def belongs_to_run(path: Path) -> bool:
        suite = path.parent.name
        is_written_during_run = started_at <= _get_modification_time(path) <= ended_at
        if suite in GATE_SUITE_BY_DAG_ID.values():
            return suite == gate_suite and is_written_during_run
        if day_range is None:
            return dag_id in BUILDING_DAG_IDS and is_written_during_run
        if parse_day(path.stem) is None:
            return is_written_during_run
        return _is_in_day_range(path, *day_range)

    results = read_stored_results(workspace, belongs_to_run)
    if results or gate_suite is None:
        return results
    earlier_results = read_stored_results(
        workspace, lambda path: path.parent.name == gate_suite and _get_modification_time(path) <= ended_at
    )
    return sorted(earlier_results, key=lambda result: result.validated_at)[-1:]


def find_failures_in_message(workspace: Workspace, message: str) -> list[ValidationResult]:
    """Read the results of `workspace` whose subject, and one of whose failed checks, the error `message` names."""

    def is_subject_named(path: Path) -> bool:
        # The result of a whole table has a subject such as "all", and is named by its table.
        is_day_or_version = parse_day(path.stem) is not None or path.parent.name in GATE_SUITE_BY_DAG_ID.values()
        return (path.stem if is_day_or_version else path.parent.name.partition("_")[0]) in message

    results = read_stored_results(workspace, is_subject_named)
    return [result for result in results if any(f"{check.name}:" in message for check in result.failures)]


def sort_results(results: list[ValidationResult]) -> list[ValidationResult]:
    """Return `results` with the newest subjects first."""
    return sorted(results, key=lambda result: (result.subject, result.suite), reverse=True)


def render_checks_page(viewer: Viewer, results: list[ValidationResult]) -> str:
    """Return the HTML page that lists `results`."""
    return render_template("checks.html", viewer=viewer, results=sort_results(results))


def render_result_page(viewer: Viewer, result: ValidationResult) -> str:
    """Return the HTML page with every check of `result`, and with the output of Great Expectations."""
    suite_result_json = json.dumps(result.suite_result, indent=1, ensure_ascii=False)
    return render_template("result.html", viewer=viewer, result=result, suite_result_json=suite_result_json)


def _get_modification_time(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _is_in_day_range(path: Path, first_day: date, last_day: date) -> bool:
    day = parse_day(path.stem)
    return day is not None and first_day <= day <= last_day
