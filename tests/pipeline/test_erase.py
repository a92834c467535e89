"""After an erasure, no derived file contains the user."""

import shutil

import pandas as pd
import pytest
from support.actions import decide_day, erase_user, load_range, promote_placeholder
from support.kills import run_until_killed
from support.logs import (
    create_small_day,
    generate_logs,
    get_date,
    get_day_states,
    land_file,
    load_days,
    read_loaded_rows,
    write_settings,
)
from support.programs import require_program
from typer.testing import CliRunner

from ltv_ranker.artifacts.value_format import USER_EVENTS_FILE, USER_FEATURES_FILE, USER_STATES_FILE
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.cli.operate import app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.decide import record_decision
from ltv_tasks.pipeline.erase import erase_users
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions
from ltv_tasks.registry.erasures import encode_requested_id
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.suite import run_suite

ERASED_PREFIX = "erased-id-"  # of the user's id and of the user's impression ids
USER_ID = f"{ERASED_PREFIX}user"


def read_as_bytes(path):
    return pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()


def find_files_with_user(home):
    """Return the derived files that contain the id of the user or of one of the user's impressions."""
    files = [path for path in home.rglob("*") if path.is_file() and "landing" not in path.relative_to(home).parts]
    return {path.relative_to(home) for path in files if ERASED_PREFIX.encode() in read_as_bytes(path)}


@pytest.fixture(params=["duckdb", pytest.param("spark", marks=pytest.mark.slow)])
def workspace(tmp_path, request):
    """Five days with three impressions of the user each, in every table. Day 3 is blocked, and day 4 accepted."""
    if request.param == "spark":
        require_program("java")
    impressions = generate_logs(5, 60)[0].drop(columns="converted")
    user_impressions = impressions.groupby(impressions.timestamp.dt.date).head(3)
    user_impressions = user_impressions.assign(
        user_id=USER_ID, impression_id=ERASED_PREFIX + user_impressions.impression_id
    )
    write_settings(tmp_path, f'horizon_days = 2\nattribution_days = 1\nengine = "{request.param}"')
    land_file(tmp_path, "impressions/log", pd.concat([impressions, user_impressions]))
    invalid_lines = f"x,u1,,{get_date(4)}\n" * 9
    invalid_lines += f"{ERASED_PREFIX}x,{USER_ID},,{get_date(4)}\n" * 10 + f"y,{USER_ID}\n"
    land_file(tmp_path, "impressions/unusable", "impression_id,user_id,item_id,timestamp\n" + invalid_lines)
    blocking_lines = f"z,u1,,{get_date(3)}\n" * 40
    land_file(tmp_path, "impressions/blocking", "impression_id,user_id,item_id,timestamp\n" + blocking_lines)
    for table in ("clicks", "conversions"):
        rows = pd.concat([impressions[::9], user_impressions])
        land_file(tmp_path, f"{table}/log", rows[["impression_id", "timestamp"]])
    land_file(tmp_path, "conversions/orders", user_impressions[["user_id", "item_id", "timestamp"]][:2])
    land_file(
        tmp_path,
        "candidates/log",
        pd.concat([impressions, user_impressions])[["impression_id", "item_id", "bid", "ecvr"]],
    )
    land_file(tmp_path, "users/all", f"user_id,plan\n{USER_ID},free\nu1,paid\n")
    workspace = Workspace.open(tmp_path)
    ingest_days(workspace)
    record_decision(workspace, "impressions", get_date(4), "accept", "on call", "a test")
    reconcile_partitions(workspace)  # the build would raise for the newly blocked day
    build_marts(workspace)

    def write_user_files(directory):
        for name in (USER_EVENTS_FILE, USER_STATES_FILE, USER_FEATURES_FILE):
            impressions[:1].assign(user_id=USER_ID).to_parquet(directory / name)

    ArtifactRegistry(workspace, "value").publish_version(
        write_user_files,
        data_through=impressions.timestamp.max(),
        inputs="",
        settings={},
        summary={},
    )
    check = Check(name="a", description="b", observed=0, high=0, advice="c", sample=[{"user_id": USER_ID}])
    run_suite(workspace, "value_gate", "v000001", lambda: [check])
    return workspace


def test_erased_user_is_in_no_derived_file_and_is_not_loaded_again(workspace):
    home = workspace.home
    directories = {path.parts[1] for path in find_files_with_user(home)}
    assert {"pieces", "loaded", "set_aside", "snapshots", "checks", "value"} <= directories
    other_impression_ids = read_loaded_rows(home, load_days(home)).query("user_id != @USER_ID").impression_id.tolist()
    versions_directory = workspace.artifacts_directory / "value"
    damaged_directory = shutil.copytree(versions_directory / "v000001", versions_directory / "v000000")
    (damaged_directory / USER_EVENTS_FILE).unlink()
    assert run_until_killed(promote_placeholder, home, "a draft", [USER_ID], pattern=r"/value/v\d+$")
    abandoned_directory = workspace.data_directory / "scratch" / "of a killed run"
    abandoned_directory.mkdir()
    (abandoned_directory / "rows").write_text(USER_ID)

    with pytest.raises(InvalidInputError, match="v000000 cannot be opened") as error:
        erase_users(workspace, f"{USER_ID} ")
    summary = str(error.value).splitlines()[0]
    assert summary.startswith("Found 1 of 1 ids. Removed rows: ")
    assert set(summary.removesuffix(".").partition(": ")[2].split(", ")) == {
        "26 from impressions",  # 15 usable rows, 10 invalid ones, and a malformed line
        "15 from clicks",
        "17 from conversions",
        "15 from candidates",
        "1 from users",
        "1 from gate results",
        "3 from value versions",
    }
    assert {home / path.parent for path in find_files_with_user(home)} == {damaged_directory}
    shutil.rmtree(damaged_directory)
    assert "Ids that were erased before: 1." in erase_users(workspace, USER_ID)
    assert not find_files_with_user(home)
    ArtifactRegistry(workspace, "value").open_version("v000001")
    (home / "landing/impressions/log").rename(home / "landing/impressions/again")
    partition_index = load_days(home)
    assert not find_files_with_user(home)
    assert read_loaded_rows(home, partition_index).impression_id.tolist() == other_impression_ids
    assert get_day_states(partition_index) == ["complete"] * 3 + ["blocked", "complete"]


@pytest.fixture
def without_build(monkeypatch):
    """For workspaces without a snapshot, in which the build has nothing to erase."""
    monkeypatch.setattr("ltv_tasks.pipeline.erase.build_marts", lambda workspace: None)


def test_an_id_that_matches_nobody_fails_every_time_and_the_others_are_erased(tmp_path, without_build):
    user_ids = ["ann lee", "bob ", "7", "kept", "rejected"]
    land_file(tmp_path, "impressions/log", create_small_day(0, 5, user_id=user_ids, item_id=[*"iiii", None]))
    load_range(tmp_path)
    request = f"ann lee\r\n\nkepd\n{encode_requested_id('bob ')}\n 7.0\nrejected\n"
    arguments = ["erase", "--file", "-", "--home", str(tmp_path)]
    for expected in ("Found 4 of 5 ids. Removed rows: 4 from impressions.", "Ids that were erased before: 4."):
        error = CliRunner().invoke(app, arguments, input=request).exception
        assert isinstance(error, InvalidInputError)
        assert expected in str(error)
        assert "match no stored row: 1, at position 2 " in str(error)
    assert read_loaded_rows(tmp_path, load_days(tmp_path)).user_id.tolist() == ["kept"]


def test_a_landed_decision_log_is_rewritten_and_the_conversions_stay_excluded(tmp_path, without_build):
    impressions = create_small_day(0, user_id=[USER_ID, "a", "b", "c"], request_id=[*"wxyz"])
    impressions.loc[0, "impression_id"] = f"{ERASED_PREFIX}impression"
    log_path = tmp_path / "decisions" / "impressions" / str(get_date(0)) / f"120000-{'0' * 12}.parquet"
    log_path.parent.mkdir(parents=True)
    impressions.to_parquet(log_path)
    land_file(tmp_path, "conversions/log", impressions[["impression_id", "timestamp"]])
    write_settings(tmp_path, 'tables.impressions.path = "decisions/impressions"')
    load_range(tmp_path)
    summary = erase_users(Workspace.open(tmp_path), USER_ID)
    assert summary.endswith("1 from impressions, 1 from conversions, 1 from decision logs.")
    assert pd.read_parquet(log_path).user_id.tolist() == ["a", "b", "c"]
    assert not find_files_with_user(tmp_path)


def test_a_decision_survives_an_erasure_that_was_killed_before_it_updated_the_decision(tmp_path):
    land_file(tmp_path, "impressions/log", create_small_day(0, 44, item_id=[*"iiii", *[None] * 40]))
    load_range(tmp_path)
    decide_day(tmp_path, get_date(0), "accept")
    assert run_until_killed(erase_user, tmp_path, "u0", False, pattern="decisions.json")
    assert erase_user(tmp_path, "u1", uses_dbt=False).startswith("Found 1 of 1 ids.")
    partition_index = load_days(tmp_path)
    assert get_day_states(partition_index) == ["complete"]
    assert read_loaded_rows(tmp_path, partition_index).user_id.tolist() == ["u2", "u3"]
