from datetime import UTC, date, datetime

import pytest

from ltv_tasks.infrastructure.errors import CheckFailedError, InsufficientDataError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.arrival import has_landed
from ltv_tasks.registry.partition_index import Partition, PartitionIndex

DAY = date(2025, 3, 29)
# The day ends at 23:00 UTC. Twelve hours later it is 13:00 in Berlin, since daylight saving time has begun.
BEFORE_TIMEOUT = datetime(2025, 3, 30, 10, 59, tzinfo=UTC)
AFTER_TIMEOUT = datetime(2025, 3, 30, 11, 1, tzinfo=UTC)


def create_workspace(home, last_loaded_day):
    (home / "ltv.toml").write_text('timezone = "Europe/Berlin"')
    workspace = Workspace.open(home)
    PartitionIndex(days={"impressions": {last_loaded_day: Partition(state="complete")}}).write(workspace)
    return workspace


def test_late_files_fail_after_the_timeout_in_a_live_log(tmp_path):
    workspace = create_workspace(tmp_path, date(2025, 3, 28))
    assert not has_landed(workspace, DAY, BEFORE_TIMEOUT)
    with pytest.raises(CheckFailedError, match="2025-03-29 has not landed, 12 hours after"):
        has_landed(workspace, DAY, AFTER_TIMEOUT)

    landing_directory = workspace.get_landing_directory("impressions")
    landing_directory.mkdir(parents=True)
    (landing_directory / "late.csv").write_text("user_id,item_id,timestamp\nu,i,2025-03-29T10:00:00Z\n")
    assert has_landed(workspace, DAY, AFTER_TIMEOUT)


def test_no_files_are_expected_in_a_historical_log(tmp_path):
    with pytest.raises(InsufficientDataError, match="none is expected"):
        has_landed(create_workspace(tmp_path, date(2022, 5, 8)), DAY, AFTER_TIMEOUT)
