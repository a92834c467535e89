"""The span survives the loss of data/, and an upgrade from release 0.1."""

import json
import shutil

import pandas as pd
import pytest
from support.logs import create_small_day, get_date, land_file

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions


@pytest.fixture
def workspace(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, range(4))))
    return Workspace.open(tmp_path)


def load_last_day(workspace):
    ingest_days(workspace, get_date(3), get_date(3))
    return [day for day, partition in reconcile_partitions(workspace).days["impressions"].items() if partition.file]


def test_the_span_of_release_0_1_moves_to_the_records_and_survives_a_restore(workspace):
    workspace.data_directory.mkdir()
    (workspace.data_directory / "span.json").write_text(json.dumps([str(get_date(1)), str(get_date(2))]))
    expected = [get_date(1), get_date(2), get_date(3)]
    assert load_last_day(workspace) == expected
    assert not (workspace.data_directory / "span.json").exists()
    shutil.rmtree(workspace.data_directory)
    assert load_last_day(workspace) == expected


def test_a_backup_with_artifacts_and_no_span_loads_all_landed_days(workspace):
    (workspace.artifacts_directory / "bandit" / "v000001").mkdir(parents=True)
    assert load_last_day(workspace) == list(map(get_date, range(4)))
