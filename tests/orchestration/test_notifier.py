import json
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from airflow.sdk.exceptions import AirflowFailException
from support.logs import write_settings

from ltv_tasks.orchestration.notifier import WebhookNotifier


@pytest.fixture
def send_notification(tmp_path, monkeypatch):
    """A function that notifies about an error while ltv.toml is invalid, and returns the body of the request."""
    write_settings(tmp_path, 'horizon_dyas = 3\noperations.webhook = "http://127.0.0.1:1/hook"')
    monkeypatch.setenv("LTV_HOME", str(tmp_path))
    monkeypatch.delenv("AIRFLOW__API__BASE_URL", raising=False)

    def send_error(error):
        task_instance = SimpleNamespace(dag_id="ltv_build", run_id="run 1", task_id="build")
        with patch("ltv_tasks.orchestration.notifier.urlopen") as urlopen:
            WebhookNotifier().notify({"ti": task_instance, "exception": error})
        return json.loads(urlopen.call_args.args[0].data)

    return send_error


@pytest.mark.parametrize(
    ("base_url", "expected_base_url"),
    [(None, "http://localhost:8080"), ("http://127.0.0.1:1/airflow/", "http://127.0.0.1:1/airflow")],
)
def test_the_webhook_reports_invalid_settings_with_any_base_url(
    send_notification, monkeypatch, base_url, expected_base_url
):
    if base_url:
        monkeypatch.setenv("AIRFLOW__API__BASE_URL", base_url)
    body = send_notification(AirflowFailException("ltv.toml has invalid settings:\n  horizon_dyas: no such setting"))
    assert body["message"] == "The task failed: ltv.toml has invalid settings (horizon_dyas)."
    assert body["link"] == f"{expected_base_url}/dags/ltv_build/runs/run%201"


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (
            AirflowFailException(
                "impressions 2025-01-20 is blocked:\n  one_user_dominates: the user id 'u4711'.\n  volume: saw 3.\n"
                "  Its rows come from a.csv.\nclicks 2025-01-21 is blocked:\n  rows_conflict: saw 9."
            ),
            "The task failed: impressions 2025-01-20 is blocked (one_user_dominates, volume).",
        ),
        (
            AirflowFailException("/logs/a.csv cannot be read. The cause: 'u4711' is no time."),
            "The task failed: /logs/a.csv cannot be read.",
        ),
        (AirflowFailException("The column has values such as u4711."), "The task failed: The column has values."),
        (KeyError("u4711"), "The task crashed (KeyError)."),
    ],
)
def test_a_notification_quotes_no_value_from_the_logs(send_notification, error, expected_message):
    body = send_notification(error)
    assert body["message"] == expected_message
    assert "u4711" not in json.dumps(body)
