"""Rules that every DAG follows. The files are parsed in a subprocess, as Airflow parses them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ltv_tasks.infrastructure.airflow.environment import build_environment
from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY
from ltv_tasks.infrastructure.workspace import Workspace

pytestmark = pytest.mark.xdist_group("dag_rules")

DAG_IDS = sorted(path.stem for path in DAGS_DIRECTORY.glob("*.py"))
# Users' run histories, alerts and scripts refer to these.
RELEASED_TASK_IDS = {
    "bandit_refresh": {"let_loads_finish", "build", "announce_tuples", "refresh", "approval", "promote", "tidy"},
    "ltv_build": {"let_loads_finish", "build", "announce_tuples", "tidy"},
    "ltv_decide": {"decide", "rebuild"},
    "ltv_erase": {"erase", "rebuild"},
    "ltv_experiment": {"read_out"},
    "ltv_ingest": {"wait_for_files", "load", "block"},
    "ltv_rollback": {"roll_back", "tidy"},
    "ltv_train": {"train", "approval", "promote", "tidy"},
}
# deploy/ltv_dags.py as it was released, which users have copied into their own Airflow.
RELEASED_LOADER = '''"""An Airflow DAG file."""

from ltv_tasks.orchestration.dags import register

register()
'''
CURRENT_LOADER_PATH = Path(__file__).parents[2] / "deploy" / "ltv_dags.py"
SLOW_LIBRARIES = {"torch", "dbt", "great_expectations", "hdbscan", "sklearn", "matplotlib", "onnxruntime", "duckdb"}
WEBHOOK_URL = "https://hooks.invalid/T0P-5ECRET"
PARSE_SCRIPT = """
import json, os, pkgutil, sys
from importlib.util import find_spec
from airflow.configuration import conf
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

def describe_task(task):
    return {
        "retries": task.retries,
        "failure_callbacks": [getattr(hook, "__name__", type(hook).__name__) for hook in task.on_failure_callback],
        "sensor_mode": getattr(task, "mode", None),
    }

def describe_dag(dag):
    timetable = dag.timetable
    return {
        "serialized": DagSerialization.to_dict(dag),
        "file": dag.fileloc,
        "doc": dag.doc_md,
        "catchup": dag.catchup,
        "batches_events": getattr(timetable, "batch_asset_events", None) if timetable.asset_triggered else True,
        "param_descriptions": {key: dag.params.get_param(key).description for key in dag.params},
        "tasks": {task.task_id: describe_task(task) for task in dag.tasks},
    }

output_path, *loader_paths = sys.argv[1:]
dag_bag = DagBag()
result = {
    "dags": {dag_id: describe_dag(dag) for dag_id, dag in dag_bag.dags.items()},
    "errors": dag_bag.import_errors,
    "imported_modules": list(sys.modules),
}
with open(os.environ["LTV_HOME"] + "/ltv.toml", "a") as settings_file:
    settings_file.write("\\nhorizon_dyas = 3")
result["loader_dag_ids"] = [sorted(DagBag(path, safe_mode=True).dags) for path in loader_paths]
preloaded_modules = conf.get("core", "mp_forkserver_preload").split(",")
result["missing_preloaded_modules"] = [name for name in preloaded_modules if not find_spec(name)]
result["hostname"] = pkgutil.resolve_name(conf.get("core", "hostname_callable"))()
with open(output_path, "w") as output_file:
    json.dump(result, output_file)
"""


@pytest.fixture(scope="module")
def parse_result(tmp_path_factory):
    home = tmp_path_factory.mktemp("rules")
    (home / "ltv.toml").write_text(f'timezone = "Asia/Tokyo"\noperations.webhook = "{WEBHOOK_URL}"')
    released_loader_path = home / "ltv_dags.py"
    released_loader_path.write_text(RELEASED_LOADER)
    output_path = home / "result.json"
    command = [sys.executable, "-c", PARSE_SCRIPT, output_path, released_loader_path, CURRENT_LOADER_PATH]
    subprocess.run(command, env=build_environment(Workspace.open(home), 1), check=True)
    return json.loads(output_path.read_text())


def test_each_file_defines_the_dag_of_its_name(parse_result):
    assert parse_result["errors"] == {}
    files = {dag_id: dag["file"] for dag_id, dag in parse_result["dags"].items()}
    assert files == {dag_id: str(DAGS_DIRECTORY / f"{dag_id}.py") for dag_id in DAG_IDS}


def test_dag_and_task_ids_are_the_released_ones(parse_result):
    assert {dag_id: set(dag["tasks"]) for dag_id, dag in parse_result["dags"].items()} == RELEASED_TASK_IDS


def test_the_released_and_the_current_loader_register_every_dag_despite_a_typo_in_the_settings(parse_result):
    assert parse_result["loader_dag_ids"] == [DAG_IDS, DAG_IDS]


def test_the_python_names_in_airflows_settings_resolve(parse_result):
    assert parse_result["missing_preloaded_modules"] == []  # the fork server would ignore them silently
    assert parse_result["hostname"] == ""


def test_parsing_imports_no_slow_library(parse_result):
    assert SLOW_LIBRARIES.isdisjoint(parse_result["imported_modules"])


def test_days_are_scheduled_in_the_workspaces_time_zone(parse_result):
    timetable = parse_result["dags"]["ltv_ingest"]["serialized"]["dag"]["timetable"]
    assert timetable["__type"].endswith("CronDataIntervalTimetable")
    assert timetable["__var"] == {"expression": "0 0 * * *", "timezone": "Asia/Tokyo"}


@pytest.mark.parametrize("dag_id", DAG_IDS)
def test_a_dag_follows_the_rules(parse_result, dag_id):
    dag = parse_result["dags"][dag_id]
    assert "|---|" in dag["doc"], "it has a runbook"
    assert all(dag["param_descriptions"].values()), "each form field has a description"
    assert not dag["catchup"]
    assert dag["batches_events"], "one run consumes all queued asset events"
    assert WEBHOOK_URL not in json.dumps(dag["serialized"])
    assert len((DAGS_DIRECTORY / f"{dag_id}.py").read_text().splitlines()) <= 100, "the file only wires tasks"
    for task in dag["tasks"].values():
        assert task["retries"] > 0
        assert task["failure_callbacks"] == ["record_task_failure", "WebhookNotifier"]
        assert task["sensor_mode"] in (None, "reschedule"), "a waiting sensor occupies no worker"
