import pytest
from support.logs import create_small_day, land_file, write_settings
from support.sources import load_rows


@pytest.mark.parametrize("is_csv", [True, False])
def test_directory_names_are_columns_with_their_exact_values(tmp_path, is_csv):
    home = tmp_path / "context_home=1"
    directories = [
        "item_id=007/experiment_group=control/context_city=S%C3%A3o Paulo%2FSP/user_age=30",
        "item_id=12/experiment_group=__HIVE_DEFAULT_PARTITION__/context_city=O'Fallon/user_age=41",
    ]
    for day_offset, directory in enumerate(directories):
        rows = create_small_day(day_offset, 1).drop(columns="item_id")
        land_file(home, f"impressions/{directory}/part", rows.to_csv(index=False) if is_csv else rows)
    loaded = load_rows(home).fillna({"experiment_group": "none"}).drop(columns=["impression_id", "timestamp", "day"])
    assert loaded.to_dict("list") == {
        "user_id": ["u0", "u0"],
        "item_id": ["007", "12"],
        "experiment_group": ["control", "none"],
        "context_city": ["São Paulo/SP", "O'Fallon"],
        "user_age": [30, 41],
    }


@pytest.mark.parametrize("mapping", ['expressions.timestamp = "dt + to_hours(hour)"', 'columns.timestamp = "dt"'])
def test_the_mapping_can_use_partition_columns(tmp_path, mapping):
    write_settings(tmp_path, f"[tables.impressions]\nwhere = \"event_type = 'view'\"\n{mapping}")
    for day_offset, event_type in enumerate(["view", "click"]):
        rows = create_small_day(day_offset, 1).drop(columns="timestamp")
        land_file(tmp_path, f"impressions/event_type={event_type}/dt=2025-03-09/hour=7/0.parquet", rows)
    assert list(map(str, load_rows(tmp_path).timestamp)) == ["2025-03-09 07:00:00"]


def test_the_directory_of_an_export_does_not_distinguish_copies_of_a_row(tmp_path):
    for directory in ("dt=2025-03-04", "dt=2025-03-05"):
        rows = create_small_day(0).drop(columns="impression_id")
        land_file(tmp_path, f"impressions/{directory}/run={directory[-1]}/0.parquet", rows)
        land_file(tmp_path, f"items/{directory}/brand=acme/0.csv", "item_id\ni\n")
    assert len(load_rows(tmp_path)) == 4
    snapshots = load_rows(tmp_path, "items").drop(columns="valid_from")  # one row for each date
    assert snapshots.to_dict("list") == {"item_id": ["i", "i"], "brand": ["acme", "acme"]}


def test_a_column_in_the_file_takes_precedence(tmp_path):
    land_file(tmp_path, "impressions/item_id=other/0.parquet", create_small_day(0))
    assert set(load_rows(tmp_path).item_id) == {"i"}
