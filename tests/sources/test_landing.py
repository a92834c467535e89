"""Every source gives what a full rebuild from plain files gives, and reads only what has changed."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support.logs import read_rejected_rows
from support.sources import (
    PARTITION_COLUMN,
    DatabaseWriter,
    DeltaWriter,
    FileWriter,
    HiveWriter,
    IcebergWriter,
    create_rows,
    list_parsed_files,
    load_rows,
)

from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.parser import FileParser
from ltv_tasks.pipeline.export import export_mart
from ltv_tasks.pipeline.run import load_and_build

DAY_COUNT = 5
SETTINGS = 'horizon_days = 1\ntimezone = "Asia/Tokyo"\n'
WRITERS = {"files": FileWriter, "hive": HiveWriter, "delta": DeltaWriter, "iceberg": IcebergWriter}


@pytest.fixture(params=[*WRITERS, "postgres"])
def create_writer(request):
    if request.param == "postgres":
        return partial(DatabaseWriter, url=request.getfixturevalue("postgres_url"))
    return WRITERS[request.param]


def apply_random_changes(writer, seed, change_count):
    """Append, correct and delete rows of any day with `writer`, and yield all its rows after each change."""
    generator = np.random.default_rng(seed)

    def draw_rows(impression_ids):
        rows = create_rows(0, len(impression_ids), impression_id=impression_ids)
        rows["timestamp"] += pd.to_timedelta(generator.integers(DAY_COUNT * 24, size=len(rows)), "h").as_unit("us")
        return rows.assign(
            user_id=[f"u{user}" for user in generator.integers(6, size=len(rows))],
            price=generator.random(len(rows)),
            converted=generator.random(len(rows)) < 0.3,
            **{PARTITION_COLUMN: generator.integers(2, size=len(rows))},
        )

    rows = draw_rows([f"e{index}" for index in range(40)])
    writer.append_rows(rows)
    yield rows
    for index, change in enumerate(generator.permutation(["append", "correct", "delete"] * (change_count // 3))):
        impression_ids = generator.choice(rows.impression_id, 3, replace=False).tolist()
        remaining_rows = rows[~rows.impression_id.isin(impression_ids)]
        if change == "delete":
            writer.delete_rows(impression_ids)
            rows = remaining_rows
        elif change == "correct":  # it may move a row to another day and another partition
            writer.replace_rows(new_rows := draw_rows(impression_ids))
            rows = pd.concat([remaining_rows, new_rows])
        else:
            writer.append_rows(new_rows := draw_rows([f"late{index}-{number}" for number in range(3)]))
            rows = pd.concat([rows, new_rows])
        yield rows


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_any_order_of_changes_loads_the_rows_that_the_source_has(create_writer, tmp_path, seed):
    for rows in apply_random_changes(create_writer(tmp_path, settings=SETTINGS), seed, 3 * (seed + 1)):
        expected = rows.assign(
            timestamp=rows.timestamp.dt.tz_localize(None),
            day=rows.timestamp.dt.tz_convert("Asia/Tokyo").dt.date,
            **{PARTITION_COLUMN: rows[PARTITION_COLUMN].astype(float)},
        ).sort_values("impression_id", ignore_index=True)
        assert_frame_equal(load_rows(tmp_path), expected, check_like=True, check_exact=True)


def test_rows_without_a_time_are_rejected_and_block_the_load_only_if_they_are_many(create_writer, tmp_path):
    writer = create_writer(tmp_path)
    rows = create_rows(0, 406, **{PARTITION_COLUMN: pd.array([0] * 406, "Int64")})
    rows.loc[400:, ["timestamp", PARTITION_COLUMN]] = None  # as in a table that is partitioned by its date
    writer.append_rows(rows)
    assert len(load_rows(tmp_path)) == 400
    assert read_rejected_rows(tmp_path).row.nunique() == 6
    if type(writer) is not FileWriter:  # there they count against the file's day, whose check then fails
        writer.delete_rows(list(rows.impression_id[:200]))
        with pytest.raises(CheckFailedError, match="no row has a day"):
            load_rows(tmp_path)


def build_tuples(home):
    workspace = Workspace.open(home)
    load_and_build(workspace)
    export_mart(workspace, "tuples", home / "tuples.parquet")
    return pd.read_parquet(home / "tuples.parquet").sort_values("impression_id", ignore_index=True)


@pytest.mark.slow
def test_any_order_of_changes_gives_the_tuples_of_a_full_rebuild(create_writer, tmp_path):
    home = tmp_path / "incremental"
    for index, rows in enumerate(apply_random_changes(create_writer(home, settings=SETTINGS), seed=3, change_count=6)):
        if index in (0, 6):
            tuples = build_tuples(home)
        elif index % 2:
            load_rows(home)
        final_rows = rows
    FileWriter(tmp_path / "full", SETTINGS).append_rows(final_rows)
    assert len(tuples) > 20
    assert_frame_equal(tuples, build_tuples(tmp_path / "full"), check_exact=True)


def test_one_more_day_does_not_read_the_earlier_ones(create_writer, tmp_path, monkeypatch):
    writer = create_writer(tmp_path)
    for day_offset in (0, 1):
        writer.append_rows(create_rows(day_offset, **{PARTITION_COLUMN: 0}))
    load_rows(tmp_path)
    earlier_files = list_parsed_files(tmp_path)
    writer.append_rows(create_rows(2, 3, **{PARTITION_COLUMN: 0}))
    read_files = []
    write_parsed_file = FileParser._write_parsed_file
    monkeypatch.setattr(
        FileParser,
        "_write_parsed_file",
        lambda parser, file, *arguments: read_files.append(file) or write_parsed_file(parser, file, *arguments),
    )
    assert len(load_rows(tmp_path)) == 11
    assert len(read_files) == 1
    [new_directory] = list_parsed_files(tmp_path) - earlier_files
    assert [len(pd.read_parquet(path)) for path in new_directory.rglob("*.parquet")] == [3]
