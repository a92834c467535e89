"""Pages, order values and refunds in the built steps."""

import pandas as pd
from support.logs import create_small_day, get_date, land_days, write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.transform.snapshot import Snapshot

# The impression, the hours after the start of its day, the conversion_id and the value.
CONVERSION_ROWS = [
    ("e0-0", 12, "two orders at one time", 10.0),
    ("e0-0", 12, "the second", 10.0),
    ("e0-0", 12, "the second", 10.0),
    ("e0-1", 12, "refunded at once", 8.0),
    ("e0-1", 12, "refunded at once", -8.0),
    ("e0-2", 12, "only a refund", -5.0),
    ("e0-3", 12, "an earlier order's refund", -1.0),
    ("e0-3", 30, None, 7.0),
    ("e0-3", 30, None, 7.0),
    ("e0-3", 60, "after the window", -7.0),
    ("e0-4", 12, "no value", None),
]


def read_built_rows(snapshot, *marts):
    return pd.concat(pd.read_parquet(file) for mart in marts for file in snapshot.list_files(mart))


def test_orders_and_refunds_are_summed_and_a_refund_is_not_a_conversion(tmp_path):
    write_settings(tmp_path, "attribution_days = 1")
    days = [create_small_day(offset, 6, request_id=f"p{offset}", slot=range(1, 7), ectr=0.5) for offset in range(3)]
    land_days(tmp_path, "impressions", pd.concat(days))
    conversions = pd.DataFrame(CONVERSION_ROWS, columns=["impression_id", "hours", "conversion_id", "value"])
    conversions["timestamp"] = pd.Timestamp(get_date(0)) + pd.to_timedelta(conversions.pop("hours"), "h")
    land_days(tmp_path, "conversions", conversions)
    workspace = Workspace.open(tmp_path)
    load_and_build(workspace)

    with Snapshot.pin_current(workspace) as snapshot:
        steps = read_built_rows(snapshot, "tuples", "open_steps").sort_values("impression_id")
        item_counts = read_built_rows(snapshot, "item_counts")
    first_day = steps[:6]
    assert first_day.conversion_value.fillna(-99).tolist() == [20, 0, -99, 6, -99, -99]
    assert first_day.reward.tolist() == [1, 1, 0, 1, 1, 0]
    assert first_day.conversion_delay.dropna().tolist() == [0, 0, 1, 0]
    assert first_day[["request_id", "slot", "ectr"]].to_numpy().tolist() == [["p0", slot, 0.5] for slot in range(1, 7)]
    assert steps[6:12].history_conversions.tolist() == [1, 1, 0, 0, 1, 0]
    assert item_counts.conversions.sum() == 4
