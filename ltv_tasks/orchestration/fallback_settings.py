"""The settings that Airflow needs even while ltv.toml is invalid: to import the DAGs, and to report that error."""

from contextlib import suppress

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings import SETTINGS_FILE, read_settings_document
from ltv_ranker.workspace import find_home
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.settings import Settings
from ltv_tasks.settings.operations import OperationSettings
from ltv_tasks.transform.snapshot import Snapshot


def open_workspace_with_fallback() -> Workspace:
    """Open the workspace in LTV_HOME. No task may use it, since a task must fail on invalid settings.

    If ltv.toml is invalid, the settings are the defaults, with the time zone of the last build, and with
    operations.webhook if that can still be read.
    """
    with suppress(InvalidInputError):
        return Workspace.open()
    home = find_home()
    values: dict[str, object] = {}
    with Snapshot.pin_current(Workspace(home, Settings())) as snapshot:
        if snapshot:
            values["timezone"] = snapshot.manifest.settings["timezone"]
    with suppress(InvalidInputError, OSError, ValueError, KeyError, TypeError):
        document = read_settings_document(home / SETTINGS_FILE)
        values["operations"] = OperationSettings(webhook=document["operations"]["webhook"])
    return Workspace(home, Settings.model_validate(values))


def get_schedule_timezone() -> str:
    """Return the name of the time zone whose midnight starts a scheduled load."""
    return open_workspace_with_fallback().settings.timezone
