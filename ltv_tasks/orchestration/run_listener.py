"""The plugin's listener. Airflow calls it when any run ends, or when a person marks one as succeeded or failed.

Every task loads the plugin, so the modules that do the work are imported late.
"""

from typing import Any

from airflow.listeners import hookimpl

from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY


@hookimpl
def on_dag_run_success(dag_run: Any) -> None:
    """Delete the failed runs that `dag_run` supersedes, and the user ids that Airflow stored for an erasure."""
    if (DAGS_DIRECTORY / f"{dag_run.dag_id}.py").exists():
        from ltv_tasks.orchestration.erasure_requests import hash_stored_ids
        from ltv_tasks.orchestration.run_outcomes import record_run_success

        hash_stored_ids(dag_run)
        record_run_success(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any) -> None:
    """Delete the user ids that Airflow stored for `dag_run`, if it is an erasure."""
    from ltv_tasks.orchestration.erasure_requests import hash_stored_ids

    hash_stored_ids(dag_run)
