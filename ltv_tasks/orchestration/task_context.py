"""What a running task needs from Airflow: the workspace, the triggering user, and a way to report its outcome."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint
from ltv_tasks.infrastructure.airflow.run_notes import add_outcome
from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.infrastructure.user_mentions import redact_logged_mentions, redact_mentions
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.credentials import open_workspace

log = logging.getLogger(__name__)


def get_triggering_user() -> str:
    """Return the login that triggered the current run, or "unknown"."""
    return str(get_current_context()["dag_run"].triggering_user_name or "unknown")


def get_request_id() -> str:
    """Return the idempotency key of the current run, which is the same for every try of its tasks."""
    dag_run = get_current_context()["dag_run"]
    return compute_fingerprint(dag_run.dag_id, dag_run.run_id, dag_run.run_after.timestamp())


def report_outcome(outcome: str) -> None:
    """Write `outcome` to the task's log and to the run's note."""
    outcome = redact_mentions(outcome)
    log.info("%s", outcome)
    context = get_current_context()
    context["ti"].update_dagrun_note(add_outcome(context["dag_run"].note, outcome))


def skip_task(reason: str) -> NoReturn:
    """Report `reason` as the outcome, and raise AirflowSkipException."""
    report_outcome(reason)
    raise AirflowSkipException(reason) from None


@contextmanager
def open_task_workspace() -> Iterator[Workspace]:
    """Yield the workspace, and convert the pipeline's errors into task states. Airflow retries any other error.

    No erasure reaches a task's log or a run's note, so the user ids that messages name are left out of both.

    Raises:
        AirflowSkipException: For an InsufficientDataError.
        AirflowFailException: For any other InvalidInputError, which is not retried because it would recur.
    """
    try:
        workspace = open_workspace()
        workspace.record_settings_in_use()
        with redact_logged_mentions():
            yield workspace
    except InsufficientDataError as error:
        skip_task(str(error))
    except InvalidInputError as error:
        report_outcome(str(error))
        raise AirflowFailException(redact_mentions(str(error))) from None
