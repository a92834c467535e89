"""### Roll back to an earlier version

Makes an earlier champion the champion again, and holds it: new versions are still created and gated, but none is
promoted until you run this DAG again with **Release**. The history on the status page records your login and reason.
A run takes effect once, even if its task is retried or cleared.

| Symptom | Cause | Action |
|---|---|---|
| "There is no earlier … champion" | Only one version was ever promoted. | Set `ranking.mode` to `"off"` to rank without it. |
| "was never the champion" | Only a version that passed its gate and served can be restored. | Choose one from the history. |
| A version "is damaged" | Its files do not match their checksums. | Choose another version. |
| "standing.json … is damaged" | The file that names the champion cannot be parsed. | Run `ltv repair`. |
"""  # noqa: E501

from typing import Any

from airflow.sdk import DAG, Param, task

from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS, create_reason_param
from ltv_tasks.orchestration.task_context import (
    get_request_id,
    get_triggering_user,
    open_task_workspace,
    report_outcome,
)
from ltv_tasks.orchestration.tasks import run_maintenance
from ltv_tasks.registry.registry import ArtifactRegistry


@task(task_id="roll_back", priority_weight=100)
def roll_back_champion(params: Any = None) -> None:
    """Roll back the champion or release its hold, according to `params`, the values of the trigger form."""
    with open_task_workspace() as workspace:
        registry = ArtifactRegistry(workspace, params["artifact"])
        if params["release"]:
            event = registry.release_hold(get_triggering_user(), params["why"], get_request_id())
        else:
            event = registry.roll_back(params["version"], get_triggering_user(), params["why"], get_request_id())
        report_outcome(f"{registry.kind} {event.version} {event.action} by {event.author}: {event.reason}")


with DAG(
    "ltv_rollback",
    description="Roll back to an earlier version, or release the hold",
    doc_md=__doc__,
    params={
        "artifact": Param("value", enum=["value", "bandit"], title="Artifact", description="What to roll back."),
        "version": Param(
            None,
            type=["null", "string"],
            title="Version",
            description="For example v000012. If empty, the previous champion.",
        ),
        "release": Param(
            False, type="boolean", title="Release", description="Do not roll back; allow promotions again."
        ),
        "why": create_reason_param("Recorded in the history with your login."),
    },
    **DAG_DEFAULTS,
):
    roll_back_champion() >> run_maintenance()
