import getpass
import json
import subprocess
import sys
from datetime import date

import pytest
from support.artifacts import publish_empty_artifact
from typer.testing import CliRunner

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.cli import app
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import reconcile_partitions
from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.registry.registry import ArtifactRegistry


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path)


@pytest.fixture
def ltv(tmp_path):
    def run_command(*arguments):
        return CliRunner().invoke(app, [*arguments, "--home", str(tmp_path)], catch_exceptions=False).stdout

    return run_command


@pytest.mark.parametrize("command", ["--help", "status"])
def test_command_imports_no_slow_library(workspace, command):
    publish_empty_artifact(workspace)
    PartitionIndex(days={"impressions": {date(2025, 1, 1): Partition(state="complete")}}).write(workspace)
    arguments = [sys.executable, "-X", "importtime", "-c", "from ltv_tasks.cli import main; main()", command]
    process = subprocess.run(
        arguments, env={"LTV_HOME": str(workspace.home)}, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"airflow", "torch", "dbt", "great_expectations", "pandas", "sklearn", "matplotlib"})


def test_an_empty_workspace_has_no_champions(ltv):
    assert json.loads(ltv("status", "--json"))["champions"] == {"value": None, "bandit": None}
    assert "No day is loaded" in ltv("status")


def test_status_lists_each_problem_with_its_reason(workspace, ltv):
    partitions = [
        Partition(state="complete", row_count=1200, rejected_row_count=3),
        Partition(state="missing", reason="No rows."),
        Partition(state="missing", reason="No rows."),
        Partition(state="blocked", row_count=5, rejected_row_count=40, reason="Too few rows."),
        Partition(state="lost", reason="The disk broke."),
    ]
    days = {date(2025, 1, day): partition for day, partition in enumerate(partitions, start=1)}
    PartitionIndex(days={"impressions": days}).write(workspace)
    publish_empty_artifact(workspace)
    with pytest.raises(CheckFailedError):
        publish_empty_artifact(workspace, passes=False)

    text = ltv("status")
    status = json.loads(ltv("status", "--json"))

    assert "1 stale, 2 missing, 1 blocked, 1 lost; 1,205 rows, 43 rejected" in text
    assert "impressions 2025-01-02 to 2025-01-03 is missing: No rows." in text
    assert "impressions 2025-01-04 is blocked: Too few rows." in text
    assert "expected at most 0, saw 3" in text
    assert status["champions"] == {"value": "v000001", "bandit": None}
    assert [problem["state"] for problem in status["problems"]] == ["stale", "missing", "blocked", "waiting", "blocked"]


def test_status_names_an_unreadable_file_until_it_is_removed(workspace, ltv):
    truncated_path = workspace.get_landing_directory("impressions") / "half.parquet"
    truncated_path.parent.mkdir(parents=True)
    truncated_path.write_bytes(b"PAR1 and no more")
    with pytest.raises(CheckFailedError):
        reconcile_partitions(workspace)
    assert "half.parquet" in ltv("status")

    truncated_path.unlink()
    reconcile_partitions(workspace)
    assert json.loads(ltv("status", "--json"))["problems"] == []


def test_status_names_a_damaged_champion(workspace, ltv):
    version = publish_empty_artifact(workspace, "bandit")
    (workspace.artifacts_directory / "bandit" / version / "weights").write_text("2")
    assert "bandit v000001 is damaged" in ltv("status")


def test_a_rollback_holds_until_its_release(workspace, ltv):
    registry = ArtifactRegistry(workspace, "bandit")
    first_version = publish_empty_artifact(workspace, "bandit")
    publish_empty_artifact(workspace, "bandit")
    ltv("rollback", "bandit", "--why", "Clicks fell.")
    event = registry.read_state().history[-1]
    assert (event.version, event.author, event.reason) == (first_version, getpass.getuser(), "Clicks fell.")

    publish_empty_artifact(workspace, "bandit")
    assert f"bandit {first_version} is held" in ltv("status")

    ltv("rollback", "bandit", "--release")
    assert publish_empty_artifact(workspace, "bandit") == registry.read_state().champion


@pytest.mark.parametrize(
    ("last_day", "message"), [("2025-01-01", "is after the last"), ("2999-01-01", "in the future")]
)
def test_an_invalid_backfill_range_is_rejected_before_airflow_starts(workspace, ltv, last_day, message):
    with pytest.raises(InvalidInputError, match=message):
        ltv("backfill", "--from", "2025-01-02", "--to", last_day)
    assert not (workspace.home / "airflow").exists()
