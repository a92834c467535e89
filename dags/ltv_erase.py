"""### Erase users

Removes users from all derived data and from the ranker's decision logs, excludes them from later loads, and rebuilds.
The run's note says what was found and removed. It triggers `ltv_train`. This cannot be undone.

Your other landed files are not modified. The run and the audit log keep a hash in place of each id.

| Symptom | Cause | Action |
|---|---|---|
| The note says "match no stored row" | Those ids are mistyped, or were never logged. The other users are erased. | Erase the corrected ids, and mark this run as a success. |
| `erase` failed otherwise | The erasure is incomplete. The run's note or the task's log gives the cause. | Fix it and clear the task. |
| `rebuild` failed | The users are erased, and the build failed for another reason. | See the runbook of `ltv_build`. |
"""  # noqa: E501

from typing import Any

from airflow.sdk import DAG, Param, task

from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS, create_reason_param
from ltv_tasks.orchestration.task_context import get_triggering_user, open_task_workspace, report_outcome
from ltv_tasks.orchestration.tasks import rebuild_marts


@task(task_id="erase")
def erase_requested_users(params: Any = None) -> None:
    """Erase the users named in `params`, the values of the trigger form."""
    from ltv_tasks.pipeline.erase import erase_users
    from ltv_tasks.registry.erasures import split_user_ids

    with open_task_workspace() as workspace:
        summary = erase_users(workspace, *split_user_ids(params["user_id"]))
        report_outcome(f"{summary}\nRequested by {get_triggering_user()}.")


with DAG(
    "ltv_erase",
    description="Erase users from everything derived from the logs",
    doc_md=__doc__,
    params={
        "user_id": Param(
            type="string",
            format="multiline",
            minLength=1,
            title="Users",
            description="One id per line, as it is logged.",
        ),
        "why": create_reason_param("For example the number of the request. Omit the person's name."),
    },
    **DAG_DEFAULTS,
):
    erase_requested_users() >> rebuild_marts()
