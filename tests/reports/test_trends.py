import json
from datetime import date

import duckdb
import pytest

from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check, get_result_path, read_validation_result
from ltv_tasks.reports.trends import draw_day_charts, draw_version_charts, read_daily_sums, read_unattributed_shares
from ltv_tasks.reports.workspace_status import get_status
from ltv_tasks.transform.snapshot import Snapshot

DAY = date(2025, 1, 7)


def test_a_day_s_sums_equal_those_of_its_steps(workspace):
    with Snapshot.pin_current(workspace) as snapshot:
        steps = duckdb.read_parquet([str(path) for path in snapshot.list_step_files([DAY])])
        [expected] = steps.aggregate("count(*), sum(reward)").fetchall()
    sums = read_daily_sums(workspace, [DAY, date(2030, 1, 1)])
    assert list(sums) == [DAY]
    assert (sums[DAY]["conversion_trials"], sums[DAY]["conversions"]) == expected


def test_the_unattributed_share_is_drawn_once_a_build_has_checked_it(workspace):
    status = get_status(workspace)
    assert "Unattributed share of orders" not in draw_day_charts(workspace, status)
    result = read_validation_result(workspace, "tuples", str(DAY))
    result.checks.append(Check(name="unattributed_share", description="", observed=0.25, high=0.5, advice=""))
    get_result_path(workspace, "tuples", str(DAY)).write_text(result.model_dump_json())
    assert read_unattributed_shares(workspace, list(status.days["impressions"])) == {DAY: 0.25}
    assert draw_day_charts(workspace, status).keys() >= {
        "Impressions",
        "Conversion rate",
        "Unattributed share of orders",
    }


@pytest.mark.parametrize(
    ("summary", "expected_count"), [({}, 1), ({"lift": 0.02, "lift_low": 0, "lift_high": 0.04}, 2)]
)
def test_versions_have_a_cost_chart_and_a_lift_chart_if_any_has_an_estimate(workspace, summary, expected_count):
    registry = ArtifactRegistry(workspace, "value")
    data_through = registry.open_champion().manifest.data_through
    registry.publish_version(lambda _: None, data_through=data_through, inputs="", settings={}, summary=summary)
    (registry.directory / "v000002" / "manifest.json").write_text(json.dumps("damaged"))
    assert len(draw_version_charts(workspace, get_status(workspace))) == expected_count
