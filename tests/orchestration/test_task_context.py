import logging
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.user_mentions import mention_user
from ltv_tasks.orchestration import task_context


@pytest.mark.parametrize("user_id", ["secret", "o'secret", "'\"secret\\", "a\nsecret"])
def test_a_named_user_is_in_no_log_note_or_exception_of_a_task(tmp_path, monkeypatch, caplog, user_id):
    notes = []
    context = {"ti": SimpleNamespace(update_dagrun_note=notes.append), "dag_run": SimpleNamespace(note=None)}
    monkeypatch.setattr(task_context, "get_current_context", lambda: context)
    monkeypatch.setattr(logging.getLogger(), "handlers", [caplog.handler])
    monkeypatch.setenv("LTV_HOME", str(tmp_path))
    with pytest.raises(AirflowFailException) as raised, task_context.open_task_workspace():
        logging.getLogger("any").warning("The %s is heavy.", mention_user(user_id))
        raise CheckFailedError(f"The {mention_user(user_id)} dominates.")
    assert str(raised.value) == "The user id *** dominates."
    assert notes == ["`` The user id *** dominates. ``"]
    assert "The user id *** is heavy." in caplog.text
    assert "secret" not in caplog.text
    assert not caplog.handler.filters
