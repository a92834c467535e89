"""Keeping the user ids of ltv_erase out of Airflow's database, which stores each trigger form twice.

The API server hashes the ids before it inserts the run and its audit log entry. A run that was created elsewhere, as by
`airflow dags trigger`, is rewritten when any erasure ends. The task needs only the hashes, so it can still be cleared.
"""

import json
import re
from typing import Any

from airflow.models import DagRun, Log
from sqlalchemy import event, select
from sqlalchemy.orm import object_session

from ltv_tasks.registry.erasures import encode_requested_id, split_user_ids

ERASE_DAG_ID = "ltv_erase"
REDACTED = "***"


def hash_ids_before_insert() -> None:
    """Make this process hash the ids in each run and audit log entry of ltv_erase that it inserts. It is idempotent."""
    for model in (DagRun, Log):
        if not event.contains(model, "before_insert", _on_insert):
            event.listen(model, "before_insert", _on_insert)


def hash_stored_ids(dag_run: DagRun) -> None:
    """If `dag_run` is an erasure, hash the ids in all runs and audit log entries of ltv_erase, in its transaction."""
    if dag_run.dag_id != ERASE_DAG_ID:
        return
    session = object_session(dag_run)
    assert session
    for model in (DagRun, Log):
        for row in session.scalars(select(model).where(model.dag_id == ERASE_DAG_ID)).unique():
            _hash_ids_in_row(row)


def _on_insert(_mapper: object, _connection: object, row: DagRun | Log) -> None:
    if row.dag_id == ERASE_DAG_ID:
        _hash_ids_in_row(row)


def _hash_ids_in_row(row: DagRun | Log) -> None:
    if isinstance(row, DagRun):
        row.conf = _hash_ids_in_form(row.conf)
    elif row.extra and "user_id" in row.extra and row.extra.startswith("{"):
        details = json.loads(row.extra)
        if "conf" in details:
            details["conf"] = _hash_ids_in_form(details["conf"])
        if "full_command" in details:
            details["full_command"] = REDACTED
        row.extra = json.dumps(details)


def _hash_ids_in_form(form: Any) -> Any:
    """Return `form` with each line of its user_id hashed, and with those ids removed from its reason."""
    if not isinstance(form, dict) or "user_id" not in form:
        return form
    if not isinstance(form["user_id"], str):
        return form | {"user_id": None}  # Airflow rejects the request, but still logs it
    user_ids = split_user_ids(form["user_id"])
    hashed_form = form | {"user_id": "\n".join(map(encode_requested_id, user_ids))}
    if user_ids and isinstance(form.get("why"), str):
        pattern = "|".join(re.escape(user_id.strip()) for user_id in user_ids)
        hashed_form["why"] = re.sub(rf"(?<!\w)(?:{pattern})(?!\w)", REDACTED, form["why"])
    return hashed_form
