"""The copy of the dbt project in which `ltv dbt` runs: data/analyst/, with all loaded days and its own database.

It shares no lock and no writable file with the pipeline's build.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from filelock import Timeout

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint, remove_path, write_text
from ltv_tasks.infrastructure.bundled import DBT_PROJECT_DIRECTORY
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.registry.records import read_erased_hashes
from ltv_tasks.transform.dbt_sources import compute_conversions_seen_until, write_on_demand_sources, write_sources
from ltv_tasks.transform.plan import plan_build
from ltv_tasks.transform.snapshot import get_build_settings

# dbt's outputs, which persist between commands.
PERSISTENT_NAMES = {"ltv.duckdb", "ltv.duckdb.wal", "target", "logs"}


def get_analyst_directory(workspace: Workspace) -> Path:
    """Return the directory of the analyst's project in `workspace`."""
    return workspace.data_directory / "analyst"


@contextmanager
def open_analyst_project(workspace: Workspace) -> Iterator[Path]:
    """Update the project's models, variables and sources from `workspace`, and yield its locked directory.

    Raises:
        InvalidInputError: If another process has the project open, or an erasure removes it while it is open.
    """
    directory = get_analyst_directory(workspace)
    try:
        lock = workspace.get_lock("analyst").acquire(blocking=False)
    except Timeout:
        raise InvalidInputError(f"Another `ltv dbt` command is running in {directory}. Wait for it to end.") from None
    with lock:
        _copy_project(workspace, directory)
        try:
            _link_loaded_days(workspace, directory)
            yield directory
        finally:
            if not (directory / "dbt_project.yml").exists():
                # dbt still had the erased rows open, and may have written them again.
                remove_path(directory)
                raise InvalidInputError(f"An erasure removed {directory} during the command. Run the command again.")


def remove_analyst_project_after_erasure(workspace: Workspace) -> None:
    """Remove the analyst's project, even while it is open, if users were erased from `workspace` since the last call.

    The caller must hold the build lock and have reconciled the partitions, so that a new project lacks those users.
    """
    if not (erased_hashes := read_erased_hashes(workspace)):
        return
    fingerprint = compute_fingerprint(erased_hashes)
    fingerprint_path = workspace.data_directory / "dbt" / "erasures.txt"
    if not fingerprint_path.exists() or fingerprint_path.read_text(encoding="utf-8") != fingerprint:
        remove_path(get_analyst_directory(workspace))
        write_text(fingerprint_path, fingerprint)


def _copy_project(workspace: Workspace, directory: Path) -> None:
    for path in list(directory.glob("*")):
        if path.name not in PERSISTENT_NAMES:
            remove_path(path)
    # File by file, since the installed package's permissions may be read-only.
    for source in DBT_PROJECT_DIRECTORY.rglob("*"):
        relative_path = source.relative_to(DBT_PROJECT_DIRECTORY)
        if source.is_file() and relative_path.parts[0] not in PERSISTENT_NAMES:
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, directory / relative_path)
    settings = workspace.settings
    variables = get_build_settings(settings) | {
        "history_events": settings.value.history_events,
        "billing": settings.billing,
        "experiment_start": str(settings.experiment.start or date.min),
    }
    (directory / "vars.yml").write_text(json.dumps({"vars": variables}, indent=2), encoding="utf-8")


def _link_loaded_days(workspace: Workspace, directory: Path) -> None:
    partition_index = PartitionIndex.read(workspace)
    plan = plan_build(workspace, partition_index, previous=None)
    try:
        plan.manifest.conversions_seen_until = compute_conversions_seen_until(workspace.home, plan.calendar)
        write_sources(workspace.home, plan, directory)
        write_on_demand_sources(workspace.home, partition_index, directory)
    except FileNotFoundError as error:
        raise InvalidInputError(f"A concurrent load replaced a partition. Run the command again. ({error})") from None
