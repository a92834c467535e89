from datetime import date, timedelta

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.transform.plan import plan_build


def create_partition_index(day_count):
    partitions = {
        date(2024, 1, 1) + timedelta(offset): Partition(state="complete", fingerprint=str(offset))
        for offset in range(day_count)
    }
    return PartitionIndex(days={"impressions": partitions, "conversions": partitions})


def test_one_more_day_reads_a_window_that_is_independent_of_the_log_length(tmp_path):
    workspace = Workspace.open(tmp_path)
    for day_count in (60, 300):
        previous = plan_build(workspace, create_partition_index(day_count), None).manifest
        plan = plan_build(workspace, create_partition_index(day_count + 1), previous)
        assert len(plan.stale_days["steps"]) == 16
        assert len(plan.stale_days["counts"]) == 8
        assert len(plan.input_days["impressions"]) == 16 + 15 + 8
