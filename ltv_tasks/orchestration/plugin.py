"""The Airflow plugin that adds the pipeline's pages to the UI."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from ltv_tasks.orchestration import run_listener
from ltv_tasks.orchestration.urls import get_root_path

STATUS_URL = f"{get_root_path()}/ltv/"
RUN_URL = STATUS_URL + "runs/{DAG_ID}/{RUN_ID}"


class LtvPages(AirflowPlugin):
    """Adds the LTV page to the navigation bar and the Checks tab to each DAG run, and listens for the ends of runs."""

    name = "ltv"
    listeners = (run_listener,)
    external_views = (
        {"name": "LTV", "href": STATUS_URL, "url_route": "ltv", "destination": "nav", "nav_top_level": True},
        {"name": "Checks", "href": RUN_URL, "url_route": "checks", "destination": "dag_run"},
    )

    @property
    def fastapi_apps(self) -> list[dict[str, Any]]:
        """The app under /ltv. It is imported lazily: every task loads the plugin, but only the API server needs it."""
        from ltv_tasks.orchestration.erasure_requests import hash_ids_before_insert
        from ltv_tasks.orchestration.pages.app import app
        from ltv_tasks.orchestration.savepoints import lock_before_savepoints

        lock_before_savepoints()
        hash_ids_before_insert()
        return [{"name": "LTV", "app": app, "url_prefix": "/ltv"}]
