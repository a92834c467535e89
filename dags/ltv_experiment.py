"""### Read out the experiment

Compares the treatment group, which is ranked with long-term value, against the control group. It runs once a day, and
when the tuples change. The result is under **LTV**, then **Experiment**.

| Symptom | Cause | Action |
|---|---|---|
| `read_out` was skipped | No experiment is running, or none of its days is built. | To start one, set `experiment.name`. |
| `read_out` failed | No readout can be computed from the logs. The run's note gives the cause. | Fix the cause and clear the task. |
"""  # noqa: E501

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from ltv_tasks.orchestration.assets import TUPLES_ASSET
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS
from ltv_tasks.orchestration.task_context import open_task_workspace, report_outcome, skip_task


@task(task_id="read_out")
def update_readout() -> None:
    """Write the readout of the running experiment."""
    from ltv_tasks.pipeline.readout import write_readout

    with open_task_workspace() as workspace:
        readout = write_readout(workspace)
        if readout is None:
            skip_task("No experiment to read out.")
        report_outcome(f"Wrote the readout. {readout.recommendation}")


with DAG(
    "ltv_experiment",
    description="Read out the A/B test",
    doc_md=__doc__,
    schedule=AssetOrTimeSchedule(
        assets=TUPLES_ASSET, timetable=CronTriggerTimetable("0 6 * * *", timezone="UTC"), batch_asset_events=True
    ),
    **DAG_DEFAULTS,
):
    update_readout()
