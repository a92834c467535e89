from datetime import UTC, date, datetime, timedelta

import pytest

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import FailedRun, read_failed_runs, record_failed_run, record_success
from ltv_tasks.registry.partition_index import Partition, PartitionIndex

FAILED_AT = datetime(2025, 3, 5, tzinfo=UTC)
LATER = FAILED_AT + timedelta(hours=1)
EARLIER = FAILED_AT - timedelta(hours=1)
INDEXED_DAY = date(2025, 3, 3)
LATE_DAY = date(2025, 3, 4)
FAILURES = {
    "indexed": ("ltv_ingest", (INDEXED_DAY, INDEXED_DAY)),
    "late": ("ltv_ingest", (LATE_DAY, LATE_DAY)),
    "build": ("ltv_build", None),
    "train": ("ltv_train", None),
    "erase": ("ltv_erase", None),
    "rebuild": ("ltv_erase", None),
}


@pytest.mark.parametrize(
    ("success", "expected_superseded"),
    [
        (("ltv_train", LATER), {"train"}),
        (("ltv_train", EARLIER, "another"), set()),
        (("ltv_train", EARLIER, "train"), {"train"}),
        (("ltv_ingest", LATER, "another", (LATE_DAY, LATE_DAY)), {"late"}),
        (("ltv_ingest", LATER, "another", (date.min, date.max)), {"indexed", "late"}),
        (("ltv_decide", LATER), {"indexed", "build", "rebuild"}),
        (("ltv_erase", LATER, "another"), {"indexed", "build", "rebuild"}),
        (("ltv_erase", EARLIER, "erase"), {"erase"}),
        (("ltv_experiment", LATER), set()),
    ],
)
def test_a_success_supersedes_only_the_failures_whose_work_it_did(tmp_path, success, expected_superseded):
    workspace = Workspace.open(tmp_path)
    PartitionIndex(days={"impressions": {INDEXED_DAY: Partition(state="blocked")}}).write(workspace)
    for run_id, (dag_id, days) in FAILURES.items():
        run = FailedRun(dag_id=dag_id, run_id=run_id, task_id=run_id, message="b", failed_at=FAILED_AT, days=days)
        record_failed_run(workspace, run)
    record_success(workspace, *success)
    assert {run.run_id for run in read_failed_runs(workspace)} == FAILURES.keys() - expected_superseded
