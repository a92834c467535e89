"""The arguments of `DAG` that several DAGs share."""

from datetime import timedelta
from typing import Any

from airflow.sdk import Param

from ltv_tasks.orchestration.notifier import WebhookNotifier
from ltv_tasks.orchestration.run_outcomes import record_task_failure

DAG_DEFAULTS: dict[str, Any] = {
    "catchup": False,
    "max_active_runs": 1,
    "tags": ["ltv"],
    "default_args": {
        "owner": "ltv",
        "retries": 2,
        "retry_delay": timedelta(seconds=15),
        "on_failure_callback": [record_task_failure, WebhookNotifier()],
    },
}


def create_reason_param(description: str) -> Param:
    """Return the trigger form's required field for the operator's reason, with the help text `description`."""
    return Param(type="string", minLength=3, pattern=r"\S", title="Reason", description=description)
