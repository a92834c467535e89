"""Explaining why the value model is not being trained."""

from datetime import timedelta

from ltv_tasks.infrastructure.airflow.run_days import ONE_DAY
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.reports import actions
from ltv_tasks.reports.status_model import Problem, WorkspaceStatus
from ltv_tasks.settings import Settings
from ltv_tasks.validation.days.training_delay import explain_training_delay

# A champion normally lacks the newest day while the next version trains.
MAX_CHAMPION_LAG = timedelta(days=2)


def find_training_delay(partition_index: PartitionIndex, status: WorkspaceStatus, settings: Settings) -> Problem | None:
    """Return the problem that the days in `partition_index` and `status` are too few to train on, if they are."""
    delay = explain_training_delay(partition_index, settings)
    if delay is None:
        return None
    problem = Problem(subject="training", state="waiting", reason=delay.reason, actions=[actions.LOAD_FORM_ACTION])
    if delay.day:
        problem.day = delay.day
        problem.actions = status.days[delay.table][delay.day].list_actions(delay.table, delay.day)
        problem.page = ("days", str(delay.day))
    return problem


def find_outdated_champion(status: WorkspaceStatus, settings: Settings) -> Problem | None:
    """Return the problem that the value champion in `status` lacks several built days, or that there is none."""
    built_days = [day for day, partition in status.days.get("impressions", {}).items() if partition.state == "complete"]
    if not built_days:
        return None
    data_through = status.artifacts["value"].data_through
    if data_through is None:
        cause = "no value model is promoted"
    elif built_days[-1] - (first_new_day := data_through.astimezone(settings.zone).date()) >= MAX_CHAMPION_LAG:
        cause = f"the champion's data ends on {first_new_day - ONE_DAY}"
    else:
        return None
    reason = f"The days up to {built_days[-1]} are built, but {cause}. Run the training: if it skips, it says why."
    return Problem(subject="training", state="behind", reason=reason, actions=[actions.create_refresh_action("value")])
