"""### Refresh the item posteriors

Loads and builds today's landed files, embeds new texts, clusters the items, computes their posteriors, and promotes
them if they pass their gate. It runs every hour, and after `ltv_build`. If its build changes the tuples, `ltv_train`
follows.

| Symptom | Cause | Action |
|---|---|---|
| `refresh` was skipped | There are no counts, or no new ones. | None. |
| `build` failed | A day is newly blocked, so this run promotes nothing. The next run continues without that day. | Open the **Checks** tab. Land corrected files and trigger `ltv_build`, or run `ltv_decide`. |
| `refresh` failed | The posteriors failed their gate. The champion keeps serving. | Open the **Checks** tab, and the report that it links to. |
| The note says "kept back" | A rollback holds the champion, or the champion has newer data. | Release the hold with `ltv_rollback`. |
"""  # noqa: E501

from datetime import datetime

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from ltv_tasks.orchestration.assets import ITEM_COUNTS_ASSET
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS
from ltv_tasks.orchestration.promotion import wire_promotion
from ltv_tasks.orchestration.task_context import open_task_workspace, skip_task
from ltv_tasks.orchestration.tasks import announce_tuples, run_maintenance, wait_for_ingest_runs


@task(task_id="build")
def build_current_day() -> bool:
    """Load the files that have landed for today, build the marts, and return whether the tuples changed."""
    from ltv_tasks.pipeline.build import build_marts
    from ltv_tasks.pipeline.ingest import ingest_days

    with open_task_workspace() as workspace:
        today = datetime.now(workspace.settings.zone).date()
        ingest_days(workspace, today, today)
        return build_marts(workspace).has_new_tuples


@task(task_id="refresh")
def refresh_bandit() -> str:
    """Compute and gate the posteriors, and return the version that passed."""
    from ltv_tasks.pipeline.refresh import refresh_posteriors

    with open_task_workspace() as workspace:
        return refresh_posteriors(workspace) or skip_task("No new counts.")


with DAG(
    "bandit_refresh",
    description="Refresh, gate and promote the item posteriors",
    doc_md=__doc__,
    schedule=AssetOrTimeSchedule(
        assets=ITEM_COUNTS_ASSET, timetable=CronTriggerTimetable("0 * * * *", timezone="UTC"), batch_asset_events=True
    ),
    **DAG_DEFAULTS,
):
    has_new_tuples = build_current_day()
    version = refresh_bandit()
    wait_for_ingest_runs() >> has_new_tuples >> version
    announce_tuples(has_new_tuples)
    wire_promotion("bandit", version) >> run_maintenance().as_teardown()
