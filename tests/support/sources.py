"""A table of impressions in each kind of source, which is changed as that source's own clients change it."""

import uuid

import pandas as pd
import pyarrow as pa
import sqlalchemy
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import In

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from support.logs import create_small_day, write_settings

PARTITION_COLUMN = "context_site"


def create_rows(day_offset, row_count=4, **columns):
    """Return `create_small_day` with UTC times, a price, an outcome and two values of PARTITION_COLUMN."""
    defaults = {"price": 0.5, "converted": False, PARTITION_COLUMN: [index % 2 for index in range(row_count)]}
    rows = create_small_day(day_offset, row_count, **defaults | columns)
    return rows.assign(timestamp=rows.timestamp.dt.tz_localize("UTC").dt.as_unit("us"))


def load_rows(home, table="impressions", requested_days=None):
    """Return the parsed and merged rows of `table`, without running checks. Every file must be readable."""
    workspace = Workspace.open(home)
    with workspace.connect_database() as database:
        loader = BatchLoader(workspace, database, requested_days)
        loader.inventory.require_readable()
        batches = [loader.load_batch(table, day) for day in loader.inventory.files_by_day.get(table, [None])]
        frames = [pd.read_parquet(home / batch.file) for batch in batches if batch.file]
    rows = pd.concat(frames) if frames else pd.DataFrame({"impression_id": []})
    return rows.sort_values(rows.columns[0], ignore_index=True)


def list_parsed_files(home):
    return set((home / "data" / "pieces").glob("*/*"))


def _convert_to_arrow(rows):
    return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()


class FileWriter:
    """Parquet files in the landing directory of `home`, which is created with `settings`."""

    def __init__(self, home, settings=""):
        self.directory = home / "landing" / "impressions"
        home.mkdir(exist_ok=True)
        write_settings(home, settings)

    def append_rows(self, rows):
        self.directory.mkdir(parents=True, exist_ok=True)
        rows.to_parquet(self.directory / f"{uuid.uuid4()}.parquet", index=False)

    def delete_rows(self, impression_ids):
        for path in self.directory.rglob("*.parquet"):
            rows = pd.read_parquet(path)
            if (is_deleted := rows.impression_id.isin(impression_ids)).any():
                rows[~is_deleted].to_parquet(path, index=False)

    def replace_rows(self, rows):
        self.delete_rows(list(rows.impression_id))
        self.append_rows(rows)


class HiveWriter(FileWriter):
    def append_rows(self, rows):
        rows.to_parquet(self.directory, partition_cols=[PARTITION_COLUMN], index=False)


class DeltaWriter(FileWriter):
    def append_rows(self, rows, **options):
        arrow_rows = _convert_to_arrow(rows)
        write_deltalake(self.directory, arrow_rows, mode="append", partition_by=[PARTITION_COLUMN], **options)

    def delete_rows(self, impression_ids):
        DeltaTable(self.directory).delete(f"impression_id in ({', '.join(map(repr, impression_ids))})")

    def replace_rows(self, rows):
        table = DeltaTable(self.directory)
        merge = table.merge(_convert_to_arrow(rows), "old.impression_id = new.impression_id", "new", "old")
        merge.when_matched_update_all().execute()
        table.optimize.compact()


class IcebergWriter(FileWriter):
    def __init__(self, home, settings="", location=None, **properties):
        super().__init__(home, settings)
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{home}/catalog.db", **properties)
        self.catalog.create_namespace_if_not_exists("ads")
        schema = _convert_to_arrow(create_rows(0)).schema
        self.table = self.catalog.create_table("ads.impressions", schema, location or f"file://{self.directory}")
        with self.table.update_spec() as specification:
            specification.add_identity(PARTITION_COLUMN)

    def append_rows(self, rows):
        self.table.append(_convert_to_arrow(rows))

    def delete_rows(self, impression_ids):
        self.table.delete(In("impression_id", impression_ids))


class DatabaseWriter(FileWriter):
    def __init__(self, home, url, settings=""):
        self.table_name = f"impressions_{uuid.uuid4().hex}"
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        source = f'[tables.impressions]\nquery = "select * from {self.table_name}"\nconnection = "{url}"\n'
        super().__init__(home, settings + source)

    def execute_sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            connection.execute(sqlalchemy.text(statement), parameters)

    def append_rows(self, rows):
        rows.to_sql(self.table_name, self.engine, if_exists="append", index=False)

    def delete_rows(self, impression_ids):
        self.execute_sql(f"delete from {self.table_name} where impression_id = any(:ids)", ids=impression_ids)
