import json

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.transform.dbt_runner import DbtRunner
from ltv_tasks.transform.on_demand import MODELS_DIRECTORY
from ltv_tasks.transform.plan import plan_build


def test_a_build_without_days_succeeds_and_skips_on_demand_models_and_unit_tests(tmp_path):
    workspace = Workspace.open(tmp_path)
    with DbtRunner.start(workspace) as runner:
        assert runner.run_build(plan_build(workspace, PartitionIndex(), None)) == []
        results = json.loads((runner.directory / "target" / "run_results.json").read_bytes())["results"]
    node_ids = {result["unique_id"] for result in results}
    assert "model.ltv.tuples" in node_ids
    assert node_ids.isdisjoint(f"model.ltv.{path.stem}" for path in MODELS_DIRECTORY.rglob("*.sql"))
    assert not any(node_id.startswith("unit_test") for node_id in node_ids)


def test_an_unused_runner_ends_its_process_and_removes_its_directory(tmp_path):
    with DbtRunner.start(Workspace.open(tmp_path)) as runner:
        assert runner.process.poll() is None
    assert runner.process.poll() is not None
    assert not runner.directory.exists()
