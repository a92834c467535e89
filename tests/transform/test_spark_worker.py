"""The dbt project on two Spark executors, against DuckDB and against the naive reference."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from support.programs import require_program, wait_until
from support.scenario import DAYS, BuildScenario

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure import sql
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.transform.snapshot import MART_GROUPS, Snapshot

BUILT_DAYS = DAYS[:12]
SPARK_SETTINGS = """engine = "spark"
spark = { master = "local-cluster[2,1,1024]", conf = ["spark.sql.shuffle.partitions=2"] }
"""


def add_edge_case_columns(scenario):
    """Microseconds at the window's edge, slots, order values, a feature that appears late, and a vector."""
    scenario.impressions["timestamp"] += pd.Timedelta(microseconds=500)
    scenario.conversions["timestamp"] += pd.to_timedelta(499 + scenario.conversions.index % 3, "us")
    scenario.impressions["clicked"] = scenario.impressions.index % 3 == 0
    scenario.impressions["slot"] = scenario.impressions.index % 4 + 1
    scenario.conversions["value"] = scenario.conversions.index % 10 / 10
    scenario.impressions["user_taste"] = [[index % 7 / 8, 0.5] for index in scenario.impressions.index]
    for day in DAYS:
        if day == BUILT_DAYS[-2]:
            scenario.impressions["context_größe"] = "it's"
        scenario.land_day("impressions", day)
        scenario.land_day("conversions", day)
    return scenario


def read_marts(scenario):
    with Snapshot.pin_current(scenario.workspace) as snapshot, scenario.workspace.connect_database() as database:
        files_by_mart = {mart: files for mart in MART_GROUPS if (files := snapshot.list_files(mart))}
        tables = {mart: database.sql(f"from {sql.scan_parquet(files)}") for mart, files in files_by_mart.items()}
        return {
            mart: table.select(", ".join(map(sql.quote_identifier, sorted(table.columns))))
            .order("all")
            .to_arrow_table()
            .to_pylist()
            for mart, table in tables.items()
        }


def read_tuple_checks(scenario):
    return [read_validation_result(scenario.workspace, "tuples", str(day)).checks for day in BUILT_DAYS]


@pytest.mark.parametrize(
    "initial_settings", ["", pytest.param(SPARK_SETTINGS, marks=pytest.mark.slow)], ids=["duckdb", "spark"]
)
def test_spark_gives_the_tuples_counts_and_checks_of_duckdb_with_late_data(tmp_path, initial_settings):
    """The first days, of which one is late, are built with `initial_settings`. Spark then builds all days."""
    require_program("java")
    on_duckdb = add_edge_case_columns(BuildScenario(tmp_path / "duckdb"))
    on_spark = add_edge_case_columns(BuildScenario(tmp_path / "it's spark"))
    late_file = on_spark.home / "landing" / "impressions" / f"{DAYS[2]}.parquet"
    late_file.rename(tmp_path / "late")
    on_spark.write_settings(extra_toml=initial_settings)
    load_and_build(on_spark.workspace, last=DAYS[3])
    on_spark.assert_expected_steps([*DAYS[:2], DAYS[3]], DAYS[:4])

    (tmp_path / "late").rename(late_file)
    on_spark.write_settings(extra_toml=SPARK_SETTINGS)
    for scenario in (on_duckdb, on_spark):
        load_and_build(scenario.workspace, last=BUILT_DAYS[-1])
    on_spark.assert_expected_steps(BUILT_DAYS, BUILT_DAYS)
    assert MART_GROUPS.keys() - read_marts(on_duckdb).keys() == {"anonymous_impressions", "order_attribution"}
    assert read_marts(on_spark) == read_marts(on_duckdb)
    assert read_tuple_checks(on_spark) == read_tuple_checks(on_duckdb)


@pytest.mark.slow
def test_the_tuples_are_correct_after_an_executor_is_killed(tmp_path):
    require_program("java")
    scenario = BuildScenario(tmp_path)
    scenario.write_settings(extra_toml=SPARK_SETTINGS)

    def list_busy_executors():
        has_started = any(scenario.workspace.data_directory.glob("scratch/*/warehouse/*/*/_SUCCESS"))
        children = psutil.Process().children(recursive=True) if has_started else []
        return [
            child
            for child in children
            if child.is_running() and "CoarseGrainedExecutorBackend" in " ".join(child.cmdline())
        ]

    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(load_and_build, scenario.workspace)
        wait_until(list_busy_executors, 300)[0].kill()
        build.result()
    scenario.assert_expected_steps()


def test_a_path_that_spark_would_read_as_a_pattern_is_rejected(tmp_path):
    require_program("java")
    scenario = BuildScenario(tmp_path / "team [1]")
    scenario.write_settings(extra_toml=SPARK_SETTINGS)
    with pytest.raises(InvalidInputError, match="as a pattern"):
        load_and_build(scenario.workspace, last=DAYS[0])
