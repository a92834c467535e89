"""### Resolve a blocked or missing day

Records your decision with your login and your reason, and rebuilds. It triggers `ltv_train` and `bandit_refresh`.

| Decision | Choose it when | Effect |
|---|---|---|
| `accept` | Validation blocked a day that is atypical but logged correctly, such as a sale. | Its rows are used. |
| `lost` | The day's rows are permanently missing or wrong. | It stays unknown: no user's trajectory crosses it. |
| `quiet` | A day has no rows because there was no traffic, as during a shutdown. | It counts as complete and empty. |
| `undo` | An earlier decision was wrong. | Its checks alone determine its state again. |

A wrong `quiet` makes users look as if they had churned, so choose `lost` when in doubt. If corrected files are
available, land those instead, and trigger `ltv_build`.

The run fails and records nothing if the day is outside the log, or the decision does not fit the day's state.
Repeating a decision changes nothing.
"""

from datetime import date
from typing import Any

from airflow.sdk import DAG, Param, task

from ltv_ranker.schemas import DAILY_TABLES
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS, create_reason_param
from ltv_tasks.orchestration.task_context import (
    get_request_id,
    get_triggering_user,
    open_task_workspace,
    report_outcome,
)
from ltv_tasks.orchestration.tasks import rebuild_marts


@task(task_id="decide")
def resolve_day(params: Any = None) -> None:
    """Record the decision in `params`, the values of the trigger form."""
    from ltv_tasks.pipeline.decide import find_table_to_decide, record_decision

    with open_task_workspace() as workspace:
        day = date.fromisoformat(params["day"]) if params["day"] else None
        author = get_triggering_user()
        table = params["table"] or find_table_to_decide(workspace, day)
        record_decision(
            workspace,
            table,
            day,
            params["decision"],
            author,
            params["why"],
            force=params["force"],
            request_id=get_request_id(),
        )
        report_outcome(f"{table} {day or 'table'}: {params['decision']}, by {author}: {params['why']}")


with DAG(
    "ltv_decide",
    description="Accept a blocked day, declare a day lost or quiet, or undo a decision",
    doc_md=__doc__,
    params={
        "day": Param(
            None, type=["null", "string"], format="date", title="Day", description="Empty for items and users."
        ),
        "table": Param(
            None,
            type=["null", "string"],
            enum=[None, *DAILY_TABLES, "items", "users"],
            title="Table",
            description="The table that the status page names. It may be empty if only one has a problem that day.",
        ),
        "decision": Param(
            type="string",
            enum=["accept", "lost", "quiet", "undo"],
            title="Decision",
            description="accept: its rows are correct. lost: it stays unknown. quiet: there was no traffic. "
            "undo: revoke the decision on the day.",
        ),
        "why": create_reason_param("Shown with the day, next to your login."),
        "force": Param(
            False, type="boolean", title="Force", description="Declare a day lost although it passed its checks."
        ),
    },
    **DAG_DEFAULTS,
):
    resolve_day() >> rebuild_marts()
