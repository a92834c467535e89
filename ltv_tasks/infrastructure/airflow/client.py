"""A client for the REST API of a running Airflow."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from http import HTTPStatus
from typing import Any, override
from zoneinfo import ZoneInfo

import httpx
from pydantic import BaseModel

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.run_days import ONE_DAY, compute_backfill_window
from ltv_tasks.infrastructure.airflow.run_notes import extract_outcome
from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY

log = logging.getLogger(__name__)

INGEST_DAG_ID = "ltv_ingest"
ALL_DAGS = "~"  # the API's wildcard
PAGE_SIZE = 100
MAX_ATTEMPTS = 20
REQUEST_TIMEOUT_SECONDS = 120
# One idle poll is not enough, since a run can turn into an asset event, or the reverse, between two requests.
REQUIRED_IDLE_POLLS = 2


class DagRun(BaseModel):
    """One run of a DAG, with the API's field names. Its string form is a row of the command line's progress log."""

    dag_id: str
    dag_run_id: str
    run_type: str
    state: str
    note: str | None
    conf: dict[str, Any] | None
    run_after: datetime
    start_date: datetime | None
    end_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None

    @override
    def __str__(self) -> str:
        outcome = extract_outcome(self.note).replace("\n", "\n" + " " * 26)  # the width of the first two columns
        return f"{self.dag_id:<16} {self.state:<8} {outcome}".rstrip()


class AirflowClient:
    """Triggers and monitors DAG runs.

    Its methods raise ConnectionError if Airflow is unreachable, and all but `request` raise InvalidInputError if it
    responds with an error status.

    Args:
        address: The API server's base URL.
        credentials: The user name and the password.
        check_alive: Called after each sleep. It raises an error if Airflow has exited.
    """

    def __init__(
        self, address: str, credentials: tuple[str, str], check_alive: Callable[[], None] = lambda: None
    ) -> None:
        username, password = credentials
        self.address = address
        self._check_alive = check_alive
        self._login_body = {"username": username, "password": password}
        self._http = httpx.Client(
            base_url=address, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False, headers={"Connection": "close"}
        )

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send `method` to /api/v2/`path` with httpx's `options`, logging in and retrying where necessary."""
        try:
            for _ in range(MAX_ATTEMPTS):
                response = self._http.request(method, f"/api/v2/{path}", **options)
                if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    self._renew_token()  # there is none yet, or it has expired
                elif response.status_code == HTTPStatus.SERVICE_UNAVAILABLE:
                    self.sleep(0.7)  # the scheduler wrote to SQLite concurrently
                else:
                    break
        except httpx.TransportError as error:
            raise ConnectionError(f"Airflow at {self.address} is unreachable: {error}") from None
        return response

    def get(self, path: str, **query: Any) -> Any:
        """Return the JSON body of GET /api/v2/`path` with the parameters `query`."""
        return _parse_response(self.request("GET", path, params=query))

    def sleep(self, seconds: float = 1) -> None:
        """Sleep for `seconds`, and then raise what `check_alive` raises."""
        time.sleep(seconds)
        self._check_alive()

    def is_ready(self, since: datetime) -> bool:
        """Return whether the scheduler is healthy, and every DAG was parsed after `since`, with the current settings.

        Raises:
            InvalidInputError: If a DAG file failed to import after `since`.
        """
        try:
            dags = self.get("dags")["dags"]
        except ConnectionError:
            return False
        for error in self.get("importErrors")["import_errors"]:
            if datetime.fromisoformat(error["timestamp"]) > since:
                raise InvalidInputError(f"Airflow cannot import {error['filename']}:\n{error['stack_trace']}")
        parsed_ids = {dag["dag_id"] for dag in dags if datetime.fromisoformat(dag["last_parsed_time"]) > since}
        expected_ids = {path.stem for path in DAGS_DIRECTORY.glob("*.py")}
        return parsed_ids >= expected_ids and self.get("monitor/health")["scheduler"]["status"] == "healthy"

    def trigger_dag(self, dag_id: str, **params: Any) -> str:
        """Start a run of `dag_id` with `params` as the values of its trigger form, and return the run's id.

        Raises:
            InvalidInputError: If the DAG is paused.
        """
        self._require_unpaused(dag_id)
        response = self.request("POST", f"dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": params})
        return str(_parse_response(response)["dag_run_id"])

    def start_backfill(
        self, first_day: date, last_day: date, zone: ZoneInfo, backwards: bool = False, dag: str = INGEST_DAG_ID
    ) -> None:
        """Start a run of `dag` for each day from `first_day` to `last_day` in `zone`, even if it has had one.

        With `backwards`, the newest day runs first. An earlier backfill of the DAG is waited for.

        Raises:
            InvalidInputError: If the DAG is paused.
        """
        self._require_unpaused(dag)
        # Airflow omits today from a backfill, and also yesterday while its scheduled run waits for files.
        # A manual run loads those two days.
        yesterday = datetime.now(zone).date() - ONE_DAY
        if first_day < yesterday:
            start, end = compute_backfill_window(first_day, min(last_day, yesterday - ONE_DAY), zone)
            body = {
                "dag_id": dag,
                "from_date": start.isoformat(),
                "to_date": end.isoformat(),
                "reprocess_behavior": "completed",
                "run_backwards": backwards,
            }
            if self._has_active_backfill(dag):
                log.info("Waiting for the previous backfill to finish")
            while self._has_active_backfill(dag):
                self.sleep(3)
            _parse_response(self.request("POST", "backfills", json=body))
        if last_day >= yesterday:
            self.trigger_dag(dag, first_day=str(max(first_day, yesterday)), last_day=str(last_day))

    def list_runs(self, dag_id: str = ALL_DAGS, **query: Any) -> list[DagRun]:
        """Return all runs of `dag_id` that match the API's filters `query`."""
        runs: list[DagRun] = []
        while True:
            page = self.get(f"dags/{dag_id}/dagRuns", limit=PAGE_SIZE, offset=len(runs), **query)["dag_runs"]
            runs += map(DagRun.model_validate, page)
            if len(page) < PAGE_SIZE:
                return runs

    def wait_for_runs(self, since: datetime) -> list[DagRun]:
        """Log and return the runs that finish after `since`, until all others wait for files or for an approval."""
        finished_runs: dict[tuple[str, str], DagRun] = {}
        idle_poll_count = 0
        while idle_poll_count < REQUIRED_IDLE_POLLS:
            self.sleep(1 if idle_poll_count else 3)
            idle_poll_count = 0 if self._is_busy() else idle_poll_count + 1
            poll_time = datetime.now(UTC)
            runs = self.list_runs(state=["success", "failed"], updated_at_gte=since.isoformat(), order_by="end_date")
            for run in runs:
                if run.dag_id == INGEST_DAG_ID and run.run_type == "scheduled":
                    continue  # it loads yesterday, which the caller did not request
                if (run.dag_id, run.dag_run_id) not in finished_runs:
                    log.info("%s", run)
                finished_runs[run.dag_id, run.dag_run_id] = run
            since = max(since, poll_time - timedelta(minutes=1))  # polls overlap, in case a commit is slow
        return list(finished_runs.values())

    def _renew_token(self) -> None:
        token = _parse_response(self._http.post("/auth/token", json=self._login_body))["access_token"]
        self._http.headers["Authorization"] = f"Bearer {token}"

    def _is_busy(self) -> bool:
        """Return whether a run or a queued asset event can proceed without new files or an approval."""
        response = self.get("dags/~/dagRuns/~/taskInstances", state=["up_for_reschedule", "awaiting_input"])
        waiting_tasks = response["task_instances"]
        run_ids_awaiting_files = {task["dag_run_id"] for task in waiting_tasks if task["dag_id"] == INGEST_DAG_ID}
        # These DAGs have one active run at most, so their queued runs wait for the approval too.
        dag_ids_awaiting_approval = {task["dag_id"] for task in waiting_tasks if task["state"] == "awaiting_input"}
        unpaused_dag_ids = {dag["dag_id"] for dag in self.get("dags", paused=False)["dags"]}
        runnable_dag_ids = unpaused_dag_ids - dag_ids_awaiting_approval
        for run in self.list_runs(state=["queued", "running"]):
            is_awaiting_files = run.dag_id == INGEST_DAG_ID and run.dag_run_id in run_ids_awaiting_files
            if run.dag_id in runnable_dag_ids and not is_awaiting_files:
                return True
        return any(self._has_queued_asset_events(dag_id) for dag_id in runnable_dag_ids)

    def _has_queued_asset_events(self, dag_id: str) -> bool:
        response = self.request("GET", f"dags/{dag_id}/assets/queuedEvents")
        return response.is_success and bool(response.json()["queued_events"])

    def _has_active_backfill(self, dag_id: str) -> bool:
        backfills = self.get("backfills", dag_id=dag_id, order_by="-id", limit=1)["backfills"]
        return bool(backfills) and backfills[0]["completed_at"] is None

    def _require_unpaused(self, dag_id: str) -> None:
        if self.get(f"dags/{dag_id}")["is_paused"]:
            raise InvalidInputError(f"{dag_id} is paused. Unpause it in Airflow's UI, which `ltv up` starts.")


def _parse_response(response: httpx.Response) -> Any:
    if not response.is_success:
        raise InvalidInputError(
            f"Airflow responded to {response.url.path} with status {response.status_code}: {response.text}"
        )
    return response.json()
