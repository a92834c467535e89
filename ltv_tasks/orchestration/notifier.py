"""Notifications to the optional webhook in operations.webhook."""

import html
import json
import logging
import re
from itertools import takewhile
from urllib.parse import quote
from urllib.request import Request, urlopen

from airflow.sdk import BaseNotifier, Context, conf
from airflow.sdk.exceptions import AirflowFailException

from ltv_tasks.orchestration.fallback_settings import open_workspace_with_fallback
from ltv_tasks.orchestration.run_outcomes import KILLED_TASK_MESSAGE

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 20
DEFAULT_BASE_URL = "http://localhost:8080"  # as in the links of Airflow's own notifications
# An error's message starts with its subject. Values from the logs come after the first of these.
SUBJECT_END_PATTERN = re.compile(r"[:.](?:\s|$)| such as ")
FAILURE_NAME_PATTERN = re.compile(r"  ([\w.]+): ")  # the line of a failed check or of an invalid setting


class WebhookNotifier(BaseNotifier):
    """Posts JSON about a failed task or a pending approval.

    A webhook's URL is a secret. It is read only when a message is sent, so Airflow never stores it, and it is
    requested with urllib because the other HTTP clients log their URLs.
    """

    def notify(self, context: Context) -> None:
        """Post a message about the task of `context`, if a webhook is set. A failed request only logs a warning."""
        url = open_workspace_with_fallback().settings.operations.webhook
        if url is None:
            return
        task_instance = context["ti"]
        dag_id = task_instance.dag_id
        message = _describe_event(context)
        base_url = conf.get("api", "base_url", fallback=None) or DEFAULT_BASE_URL
        run_url = f"{base_url.rstrip('/')}/dags/{dag_id}/runs/{quote(task_instance.run_id, safe='')}"
        body = {
            "text": html.escape(f"{dag_id}: {message}\n{run_url}", quote=False),  # chat tools read < > & as markup
            "dag": dag_id,
            "task": task_instance.task_id,
            "message": message,
            "link": run_url,
        }
        try:
            request = Request(url.get_secret_value(), json.dumps(body).encode(), {"Content-Type": "application/json"})
            urlopen(request, timeout=REQUEST_TIMEOUT_SECONDS).close()
        except Exception as error:  # its message is not logged, since it may contain the URL
            log.warning("The request to operations.webhook failed: %s", getattr(error, "code", type(error).__name__))


def _describe_event(context: Context) -> str:
    """Return what happened to the task of `context`, without values from the logs, which may be a user's data."""
    error = context.get("exception")
    if not error:
        return str(getattr(context["task"], "subject", KILLED_TASK_MESSAGE))  # only an approval has a subject
    if not isinstance(error, AirflowFailException):
        return f"The task crashed ({type(error).__name__})." if isinstance(error, Exception) else KILLED_TASK_MESSAGE
    first_line, *other_lines = str(error).split("\n")
    subject = SUBJECT_END_PATTERN.split(first_line)[0]
    names = ", ".join(match[1] for match in takewhile(bool, map(FAILURE_NAME_PATTERN.match, other_lines)) if match)
    return f"The task failed: {subject}" + (f" ({names})." if names else ".")
