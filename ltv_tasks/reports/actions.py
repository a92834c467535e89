"""The actions that settle a problem. The pages show them as buttons, and the terminal as instructions."""

from datetime import date
from typing import Literal

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.airflow.run_days import format_day_range

DAG_ID_BY_KIND = {"value": "ltv_train", "bandit": "bandit_refresh"}
BUILD_LABELS = {
    "stale": "Build",
    "missing": "Build after landing the files",
    "blocked": "Build after landing corrected files",
}
DECISION_LABELS = {"accept": "Accept", "lost": "Declare lost", "quiet": "Declare quiet", "undo": "Undo the decision"}


class Action(StoredModel):
    """An `operation` on the DAG `dag_id`, with the `label` of its button.

    Attributes:
        params: For "trigger", the values that are filled in. For "retry" and "dismiss", the `run_id`.
        command: The `ltv` command that has the same effect, if there is one.
    """

    label: str = Field(alias="label")
    operation: Literal["trigger", "approve", "retry", "dismiss", "unpause"] = Field("trigger", alias="operation")
    dag_id: str = Field(alias="dag_id")
    params: dict[str, str] = Field({}, alias="params")
    command: str | None = Field(None, alias="command")


LOAD_FORM_ACTION = Action(label="Load or backfill days", dag_id="ltv_ingest")


def create_build_action(state: str) -> Action:
    """Return the action that loads late or corrected files and builds, for a partition in `state`."""
    return Action(label=BUILD_LABELS[state], dag_id="ltv_build", command="ltv build")


def create_load_action(first_day: date, last_day: date) -> Action:
    """Return the action that loads the days from `first_day` to `last_day`, after which a build follows."""
    return Action(
        label=f"Load {format_day_range(first_day, last_day)}",
        dag_id="ltv_ingest",
        params={"first_day": str(first_day), "last_day": str(last_day)},
        command=f"ltv backfill --from {first_day} --to {last_day}",
    )


def create_decision_action(decision: str, table: str, day: date | None) -> Action:
    """Return the action that records `decision` on `day` of `table`, or on the whole table if `day` is None."""
    params = {"table": table, "decision": decision} | ({"day": str(day)} if day else {})
    command = f"ltv decide {decision}{f' {day}' if day else ''} --table {table} --why REASON && ltv build"
    return Action(label=DECISION_LABELS[decision], dag_id="ltv_decide", params=params, command=command)


def create_refresh_action(kind: str) -> Action:
    """Return the action that creates a new version of the artifact `kind`."""
    label = "Train" if kind == "value" else "Refresh"
    return Action(label=label, dag_id=DAG_ID_BY_KIND[kind], command="ltv run")


def create_rollback_action(kind: str, version: str) -> Action:
    """Return the action that makes `version` the champion of `kind` again."""
    return Action(
        label=f"Roll back to {version}",
        dag_id="ltv_rollback",
        params={"artifact": kind, "version": version},
        command=f"ltv rollback {kind} --to {version}",
    )


def create_release_action(kind: str) -> Action:
    """Return the action that releases the hold on the champion of `kind`."""
    return Action(
        label="Release the hold",
        dag_id="ltv_rollback",
        params={"artifact": kind, "release": "true"},
        command=f"ltv rollback {kind} --release",
    )


def create_approval_action(kind: str) -> Action:
    """Return the action that answers the pending approval of a version of `kind`."""
    return Action(label="Approve or reject", operation="approve", dag_id=DAG_ID_BY_KIND[kind])


def create_unpause_action(dag_id: str) -> Action:
    """Return the action that unpauses `dag_id`."""
    return Action(label=f"Unpause {dag_id}", operation="unpause", dag_id=dag_id)


def create_retry_action(dag_id: str, run_id: str) -> Action:
    """Return the action that repeats the failed run `run_id` of `dag_id`."""
    return Action(label="Retry", operation="retry", dag_id=dag_id, params={"run_id": run_id})


def create_dismiss_action(dag_id: str, run_id: str) -> Action:
    """Return the action that removes the failed run `run_id` of `dag_id` from the problems."""
    return Action(label="Dismiss", operation="dismiss", dag_id=dag_id, params={"run_id": run_id})
