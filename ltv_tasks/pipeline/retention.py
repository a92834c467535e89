"""Keeping a workspace's size bounded."""

import fnmatch
import logging
import os
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.file_locks import remove_unless_locked
from ltv_ranker.files import TEMPORARY_PREFIX, remove_path
from ltv_tasks.infrastructure.airflow.environment import (
    AIRFLOW_COMMAND,
    build_environment,
    get_airflow_home,
    has_database,
)
from ltv_tasks.infrastructure.workspace import SCRATCH_LOCK_FILE, Workspace
from ltv_tasks.registry.approvals import get_pending_approval
from ltv_tasks.registry.failed_runs import read_failed_runs, remove_failed_run
from ltv_tasks.registry.registry import ArtifactRegistry

log = logging.getLogger(__name__)

SECONDS_PER_DAY = 86400
# A younger scratch directory that is empty may have been created but not yet locked.
MIN_SCRATCH_AGE_SECONDS = 60
# A temporary path has no lock. One that has not been modified for this long has no writer.
MIN_TEMPORARY_AGE_SECONDS = 6 * 3600
TEMPORARY_NAME_GLOB = TEMPORARY_PREFIX + "[0-9a-f]" * 32
VERSION_FILE_GLOB = "v" + "[0-9]" * 6 + ".*"
AIRFLOW_RUN_TABLES = "dag_run,task_instance,asset_event,log,job"


def apply_retention(workspace: Workspace) -> None:
    """Remove from `workspace` old versions, events, Airflow runs and logs, and the files that dead processes left."""
    with workspace.get_lock("retention"):
        directories = [
            workspace.data_directory,
            workspace.artifacts_directory,
            workspace.reports_directory,
            workspace.records_directory,
        ]
        remove_abandoned_files(workspace, directories, MIN_TEMPORARY_AGE_SECONDS)
        _remove_old_failed_runs(workspace)
        for kind in get_args(ArtifactKind):
            registry = ArtifactRegistry(workspace, kind)
            _remove_old_versions(registry)
            _remove_orphaned_reports(registry)
        _trim_airflow_history(workspace)


def remove_abandoned_files(workspace: Workspace, directories: list[Path], min_age_seconds: float) -> None:
    """Remove the unlocked scratch directories of `workspace`, and the temporary paths under `directories`.

    A temporary path is kept if it was modified within `min_age_seconds`, or is in a scratch directory that is in use.
    """
    scratch_directory = workspace.data_directory / "scratch"
    for directory in scratch_directory.glob("*"):
        with suppress(FileNotFoundError):
            has_files = any(path.name != SCRATCH_LOCK_FILE for path in directory.iterdir())
            if has_files or _get_age_seconds(directory) > MIN_SCRATCH_AGE_SECONDS:
                remove_unless_locked(directory, SCRATCH_LOCK_FILE)
    for root_directory in directories:
        for parent, directory_names, file_names in root_directory.walk():
            if parent == scratch_directory:
                directory_names.clear()
            for name in fnmatch.filter(directory_names + file_names, TEMPORARY_NAME_GLOB):
                with suppress(FileNotFoundError):
                    _remove_if_unmodified(parent / name, min_age_seconds)


def _remove_if_unmodified(temporary_path: Path, min_age_seconds: float) -> None:
    descendants = [] if temporary_path.is_symlink() else list(temporary_path.rglob("*"))
    # The clock of a file server can be ahead of this host's.
    if max(0, min(_get_age_seconds(path) for path in [temporary_path, *descendants])) >= min_age_seconds:
        remove_path(temporary_path)


def _remove_old_failed_runs(workspace: Workspace) -> None:
    cutoff = datetime.now(UTC) - timedelta(days=workspace.settings.operations.keep_days)
    for run in read_failed_runs(workspace):
        if run.failed_at < cutoff:
            remove_failed_run(workspace, run)


def _remove_old_versions(registry: ArtifactRegistry) -> None:
    """Keep the newest versions and champions, the version that awaits approval, and the experiment's version."""
    settings = registry.workspace.settings
    keep_count = settings.operations.keep_versions
    # The lock prevents a rollback from selecting a version between the listing and the removal.
    with registry.get_state_lock():
        versions = registry.list_versions()
        recent_champions = registry.read_state().champion_stack[-keep_count:]
        retained_versions = {*versions[-keep_count:], *recent_champions, get_pending_approval(registry)}
        if registry.kind == "value":
            retained_versions.add(settings.experiment.version)
        old_versions = [version for version in versions if version not in retained_versions]
        for version in old_versions:
            registry.store.remove_version(version)
        registry.trim_history(settings.operations.keep_events)
    if old_versions:
        log.info("Removed %d old %s versions.", len(old_versions), registry.kind)


def _remove_orphaned_reports(registry: ArtifactRegistry) -> None:
    """Remove the reports and gate results of removed versions, but not of a version newer than those listed."""
    reports_directory = registry.workspace.reports_directory
    versions = registry.list_versions()
    for directory in (reports_directory / registry.kind, reports_directory / "checks" / registry.gate_suite):
        for path in directory.glob(VERSION_FILE_GLOB):
            if versions and path.stem < versions[-1] and path.stem not in versions:
                remove_path(path)


def _trim_airflow_history(workspace: Workspace) -> None:
    """Remove logs and runs older than operations.keep_days, once a day, since `airflow db clean` starts slowly."""
    airflow_home = get_airflow_home(workspace)
    marker_path = airflow_home / "trimmed"
    if not has_database(workspace) or (marker_path.exists() and _get_age_seconds(marker_path) < SECONDS_PER_DAY):
        return
    max_age_seconds = workspace.settings.operations.keep_days * SECONDS_PER_DAY
    _remove_old_logs(airflow_home / "logs", max_age_seconds)
    # An Airflow home without the marker is new, and has no old runs.
    if marker_path.exists():
        process = _run_database_cleanup(workspace, max_age_seconds)
        if process.returncode:
            log.warning("Airflow's old runs were not removed:\n%s", process.stderr[-2000:])
            return
    marker_path.touch()


def _remove_old_logs(logs_directory: Path, max_age_seconds: float) -> None:
    for parent, _, file_names in os.walk(logs_directory, topdown=False):
        for name in file_names:
            path = Path(parent, name)
            if _get_age_seconds(path) > max_age_seconds:
                remove_path(path)
        with suppress(OSError):  # the directory is not empty
            Path(parent).rmdir()


def _run_database_cleanup(workspace: Workspace, max_age_seconds: float) -> subprocess.CompletedProcess[str]:
    cutoff = datetime.fromtimestamp(time.time() - max_age_seconds, UTC)
    selection = ["--clean-before-timestamp", cutoff.isoformat(), "--tables", AIRFLOW_RUN_TABLES]
    return subprocess.run(
        [*AIRFLOW_COMMAND, "db", "clean", *selection, "--skip-archive", "--yes", "--error-on-cleanup-failure"],
        env=build_environment(workspace, workspace.settings.operations.port),
        capture_output=True,
        text=True,
    )


def _get_age_seconds(path: Path) -> float:
    return time.time() - path.lstat().st_mtime
