"""### Train the value model

Trains on the newest tuples, calibrates α, evaluates on held-out users, and promotes the model if it passes its gate.
It runs when the tuples change, and every 12 hours. Trigger it manually after editing `[value]` or `[ranking]`.

| Symptom | Cause | Action |
|---|---|---|
| `train` was skipped | Nothing is new, or the log is too short. The run's note says which. | None. |
| `train` failed | The model failed its gate. The champion keeps serving. | Open the **Checks** tab, and the report that it links to. |
| `approval` awaits input | `operations.approve` requires a manual approval. After a day, the next run renews the request for the newest version. | Respond under **Required Actions**. |
| The note says "kept back" | A rollback holds the champion, or the champion has newer data. | Release the hold with `ltv_rollback`. |
"""  # noqa: E501

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from ltv_tasks.orchestration.assets import TUPLES_ASSET
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS
from ltv_tasks.orchestration.promotion import wire_promotion
from ltv_tasks.orchestration.task_context import open_task_workspace, skip_task
from ltv_tasks.orchestration.tasks import run_maintenance


@task(task_id="train")
def train_model() -> str:
    """Train, calibrate, evaluate and gate the value model, and return the version that passed."""
    from ltv_tasks.pipeline.train import train_value_model

    with open_task_workspace() as workspace:
        return train_value_model(workspace) or skip_task("Nothing new to train on.")


with DAG(
    "ltv_train",
    description="Train, gate and promote the long-term value model",
    doc_md=__doc__,
    schedule=AssetOrTimeSchedule(
        assets=TUPLES_ASSET, timetable=CronTriggerTimetable("0 */12 * * *", timezone="UTC"), batch_asset_events=True
    ),
    **DAG_DEFAULTS,
):
    wire_promotion("value", train_model()) >> run_maintenance().as_teardown()
