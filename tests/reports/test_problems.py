from datetime import UTC, date, datetime, timedelta

import pytest

from ltv_ranker.artifacts.registry_state import RegistryEvent
from ltv_tasks.cli.terminal_output import print_status
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import FailedRun, record_failed_run
from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.reports.problems import find_paused_dags
from ltv_tasks.reports.status_model import ArtifactStatus, PartitionStatus, WorkspaceStatus
from ltv_tasks.reports.stopped_feed import find_stopped_feed
from ltv_tasks.reports.training_problem import find_outdated_champion
from ltv_tasks.reports.workspace_status import get_status
from ltv_tasks.settings import Settings

LAST_DAY = date(2025, 3, 10)
BLOCK_MESSAGE = "impressions 2025-03-02 is blocked:\n  volume: expected at least 9, saw 1."


def create_status(promoted_at, now="2025-03-12T00:00Z"):
    """Return a status with a complete LAST_DAY, a provisional day after it, and a version from `promoted_at`."""
    partitions = {
        LAST_DAY + timedelta(offset): PartitionStatus(state=state, row_count=1, rejected_row_count=0, reason="")
        for offset, state in enumerate(["complete", "provisional"])
    }
    event = RegistryEvent(occurred_at=promoted_at, action="promoted", version="v000001", author="gate", reason="")
    artifact = ArtifactStatus(champion="v000001", versions=["v000001"], history=[event])
    return WorkspaceStatus(
        read_at=now, timezone="UTC", days={"impressions": partitions}, tables={}, artifacts={"bandit": artifact}
    )


def write_days(workspace, partitions):
    days = {date(2025, 3, number): partition for number, partition in enumerate(partitions, start=1)}
    PartitionIndex(days={"impressions": days}).write(workspace)


def record_failure(workspace, run_id, message):
    failed_at = datetime(2025, 3, int(run_id), tzinfo=UTC)
    run = FailedRun(dag_id="ltv_ingest", run_id=run_id, task_id="load", message=message, failed_at=failed_at)
    record_failed_run(workspace, run)


def find_problem(workspace, state):
    [problem] = [problem for problem in get_status(workspace).problems if problem.state == state]
    return problem


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "ltv.toml").write_text("horizon_days = 2")
    return Workspace.open(tmp_path)


@pytest.mark.parametrize(
    ("zone", "now", "last_overdue_day"),
    [
        # The files of 11 March may take until noon on the 12th, and their build an hour more.
        ("UTC", "2025-03-12T12:59Z", None),
        ("UTC", "2025-03-12T13:00Z", "2025-03-11"),
        ("Asia/Tokyo", "2025-03-12T03:59Z", None),
        ("Asia/Tokyo", "2025-03-12T04:00Z", "2025-03-11"),
        ("UTC", "2025-03-16T13:00Z", "2025-03-15"),
        ("UTC", "2025-06-02T13:00Z", "2025-06-01"),
    ],
)
def test_a_live_feed_is_stopped_once_a_day_is_overdue(zone, now, last_overdue_day):
    status = create_status(promoted_at=datetime(2025, 3, 11, tzinfo=UTC), now=now)
    problem = find_stopped_feed(status, Settings(timezone=zone))
    expected = last_overdue_day and {"first_day": "2025-03-11", "last_day": last_overdue_day}
    assert (problem and problem.actions[0].params) == expected


def test_a_historical_log_is_not_stopped():
    status = create_status(promoted_at=datetime(2025, 6, 1, tzinfo=UTC), now="2025-06-02T00:00Z")
    assert find_stopped_feed(status, Settings()) is None
    assert status.headline == "All is well. The log is historical, and is built up to 2025-03-10."


def test_the_status_has_a_stopped_feed_first(workspace):
    write_days(workspace, [Partition(state="complete", row_count=5)] * 3)
    status = get_status(workspace, now=datetime(2025, 3, 9, 15, tzinfo=UTC))
    assert status.problems[0].state == "stopped"
    assert "Nothing is loaded for 2025-03-04 to 2025-03-08" in status.problems[0].reason


def test_the_failed_runs_of_a_task_are_one_problem(workspace):
    assert get_status(workspace).headline == "No day is loaded yet."
    record_failure(workspace, "5", "The disk is full.")
    record_failure(workspace, "6", "The disk is still full.")
    status = get_status(workspace)
    [problem] = status.problems
    assert status.headline == "1 problem needs attention."
    assert "The disk is still full.\nThat task has failed in 2 runs since 2025-03-05" in problem.reason
    assert [(action.operation, action.params) for action in problem.actions] == [
        ("retry", {"run_id": "6"}),
        ("dismiss", {"run_id": "6"}),
    ]


def test_a_run_that_failed_on_a_blocked_day_is_not_a_second_problem(workspace):
    record_failure(workspace, "3", BLOCK_MESSAGE)
    assert [problem.state for problem in get_status(workspace).problems] == ["failed"]
    write_days(workspace, [Partition(state="lost"), Partition(state="blocked", reason=BLOCK_MESSAGE)])
    assert [problem.state for problem in get_status(workspace).problems] == ["blocked", "waiting"]


def test_a_lost_day_that_stops_training_is_a_problem_with_an_undo(workspace, capsys):
    complete = Partition(state="complete", row_count=5)
    write_days(workspace, [complete, complete, Partition(state="lost", decision="lost"), complete, complete])
    problem = find_problem(workspace, "waiting")
    assert "2025-03-03 is lost" in problem.reason
    assert [action.params for action in problem.actions] == [
        {"table": "impressions", "decision": "undo", "day": "2025-03-03"}
    ]
    print_status(get_status(workspace))
    assert "training is waiting: Training needs 3 complete days" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("data_through", "expected_cause"),
    [
        (None, "no value model is promoted"),
        (datetime(2025, 3, 8, tzinfo=UTC), "data ends on 2025-03-07"),
        (datetime(2025, 3, 9, tzinfo=UTC), None),
    ],
)
def test_training_is_behind_if_the_champion_lacks_three_built_days(data_through, expected_cause):
    status = create_status(promoted_at=datetime(2025, 3, 11, tzinfo=UTC))
    status.artifacts["value"] = ArtifactStatus(data_through=data_through, versions=[])
    problem = find_outdated_champion(status, Settings())
    assert expected_cause in problem.reason if expected_cause else problem is None


def test_days_that_landed_but_were_not_loaded_lead_to_their_backfill(workspace):
    skipped = Partition(state="missing", reason="Not loaded.", is_skipped=True)
    write_days(workspace, [Partition(state="lost"), skipped, skipped, Partition(state="lost")])
    [action] = find_problem(workspace, "missing").actions
    assert (action.dag_id, action.params) == ("ltv_ingest", {"first_day": "2025-03-02", "last_day": "2025-03-03"})


def test_a_paused_dag_is_a_problem_only_if_a_champion_depends_on_it():
    status = create_status(promoted_at=datetime(2025, 3, 11, tzinfo=UTC))
    problems = find_paused_dags(status, {"ltv_build", "ltv_train", "bandit_refresh", "ltv_experiment"})
    assert [problem.subject for problem in problems] == ["ltv_build", "bandit_refresh"]
