import pytest
from support.logs import write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.fallback_settings import get_schedule_timezone
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.transform.plan import plan_build
from ltv_tasks.transform.snapshot import publish_snapshot


@pytest.mark.parametrize("invalid_settings", ['timezone = "Asia/Tokio"', "timezone = Asia/Tokyo", "operations = 1"])
def test_the_schedule_keeps_the_time_zone_of_the_last_build(tmp_path, monkeypatch, invalid_settings):
    monkeypatch.setenv("LTV_HOME", str(tmp_path))
    write_settings(tmp_path, 'timezone = "Asia/Tokyo"')
    workspace = Workspace.open()
    write_settings(tmp_path, invalid_settings)
    assert get_schedule_timezone() == "UTC"
    publish_snapshot(workspace, plan_build(workspace, PartitionIndex(), None).manifest, None, tmp_path / "build")
    assert get_schedule_timezone() == "Asia/Tokyo"
