"""### Build tuples and counts

Validates the loaded days against each other, runs dbt once over all stale days, and validates the result.
It runs after days are loaded, and waits until a backfill has loaded all of its days. It triggers `ltv_train` and
`bandit_refresh`.

Trigger it manually after landing a late or corrected file, or after editing `ltv.toml`. It detects what changed.

| Symptom | Cause | Action |
|---|---|---|
| `build` was skipped | Nothing is new. | None. |
| `build` failed, naming a day | That day is newly blocked. The other days were built, and no training follows. | Open the **Checks** tab. Land corrected files and trigger `ltv_build`, or run `ltv_decide`. |
| `build` failed on the tuples | The build was discarded, and the previous build stays in use. | Open the **Checks** tab. |
| `build` is up for retry | It crashed. | Read its log if the retries fail too. |
"""  # noqa: E501

from airflow.sdk import DAG, AssetTriggeredTimetable, task

from ltv_tasks.orchestration.assets import ITEM_COUNTS_ASSET, LOADED_DAYS_ASSET
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS
from ltv_tasks.orchestration.task_context import open_task_workspace, report_outcome, skip_task
from ltv_tasks.orchestration.tasks import announce_tuples, run_maintenance, wait_for_ingest_runs


@task(task_id="build", outlets=[ITEM_COUNTS_ASSET])
def build_stale_days() -> bool:
    """Build the stale days, and return whether the tuples changed."""
    from ltv_tasks.pipeline.build import build_marts

    with open_task_workspace() as workspace:
        result = build_marts(workspace)
    if not result.has_new_snapshot:
        skip_task("Nothing new to build.")
    report_outcome("Built new tuples and counts." if result.has_new_tuples else "Built; the tuples are unchanged.")
    return result.has_new_tuples


with DAG(
    "ltv_build",
    description="Validate the days against each other, and build tuples and counts with dbt",
    doc_md=__doc__,
    schedule=AssetTriggeredTimetable(LOADED_DAYS_ASSET, batch_asset_events=True),
    **DAG_DEFAULTS,
):
    has_new_tuples = build_stale_days()
    wait_for_ingest_runs() >> has_new_tuples
    announce_tuples(has_new_tuples) >> run_maintenance().as_teardown()
