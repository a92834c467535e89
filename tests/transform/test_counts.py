import shutil

import pandas as pd
import pytest
from support.logs import get_date, land_file, write_settings

from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.transform.counts import read_item_counts
from ltv_tasks.transform.snapshot import Snapshot


def test_a_short_log_weights_open_attribution_windows_and_is_insufficient_for_training(tmp_path):
    """Of ten impressions at noon each day, one converts after a minute and three on the next day."""
    noons = [pd.Timestamp(get_date(day)) + pd.Timedelta(hours=12) for day in range(5)]
    impressions = pd.DataFrame(
        [
            (f"{day}-{user}", f"u{user}", "i", noons[day] + pd.Timedelta(seconds=user))
            for day in range(4)
            for user in range(10)
        ],
        columns=["impression_id", "user_id", "item_id", "timestamp"],
    )
    conversions = pd.DataFrame(
        [
            (f"{day}-{user}", noons[day + delay_days] + pd.Timedelta(minutes=1))
            for day in range(4)
            for user, delay_days in enumerate([0, 1, 1, 1])
        ],
        columns=["impression_id", "timestamp"],
    )
    land_file(tmp_path, "impressions/a.parquet", impressions)
    land_file(tmp_path, "conversions/a.parquet", conversions[:-3])
    write_settings(tmp_path, "attribution_days = 2\n")
    workspace = Workspace.open(tmp_path)
    load_and_build(workspace)
    with Snapshot.pin_current(workspace) as snapshot:
        counts = read_item_counts(workspace, snapshot)
    assert counts.success == "conversion"
    assert counts.table["successes"].to_pylist() == [4, 4, 4, 1]
    assert counts.table["impressions"].to_pylist() == pytest.approx([10, 10, 10, 2.5])
    with pytest.raises(
        InsufficientDataError, match=r"needs 16 days in a row, and it has 4.*lower horizon_days in ltv.toml to 3"
    ):
        train_value_model(workspace)

    # Without any observed delay, every trial has full weight.
    shutil.rmtree(next(workspace.data_directory.glob("snapshots/*/conversion_delays")))
    with Snapshot.pin_current(workspace) as snapshot:
        assert read_item_counts(workspace, snapshot).table["impressions"].to_pylist() == [10] * 4
