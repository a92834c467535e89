"""Stored summary statistics and sorted id hashes of each batch, so that a comparison never rereads earlier days."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import duckdb
import numpy as np
from pydantic import Field

from ltv_ranker.files import compute_fingerprint, write_atomically, write_text
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.ingest.times import convert_to_zone
from ltv_tasks.statistics.importance import compute_effective_size
from ltv_tasks.validation.days.column_profile import ColumnProfile, compute_column_profile
from ltv_tasks.validation.days.hash_sets import select_distinct
from ltv_tasks.validation.days.row_sql import build_refund_condition, build_sample_condition, build_visitor_hash

FORMAT_VERSION = 2
PROFILE_FILE = "profile.json"
SAMPLE_ROWS = 4000
HOURS_PER_DAY = 24
QUARTER_HOUR_MICROSECONDS = 900_000_000
OUTCOME_COLUMNS = ("converted", "clicked", "successes")
# These appear and disappear with experiments, so they are not compared across days.
EXPERIMENT_COLUMNS = ("experiment_group", "model_version", "is_plain_auction", "propensity")
# These describe the layout of a page, so they are not features, and only their null shares are compared across days.
PAGE_COLUMNS = ("request_id", "slot")

MIN_ORDER_VALUES = 5  # orders are far fewer than bids

# "user_item" is the pair by which a conversion without an impression_id is matched.
IdKey = Literal["impression_id", "user_id", "item_id", "conversion_id", "user_item"]
ID_COLUMNS: tuple[IdKey, ...] = ("impression_id", "user_id", "item_id")
LINK_KEYS: tuple[IdKey, ...] = ("impression_id", "user_item")


class BatchProfile(StoredModel):
    """Summary statistics of one day of an event table.

    Attributes:
        volume: The number of impressions, or of conversions or clicks.
        visitor_count: The number of users and anonymous pages, or in other tables of rows other than refunds.
        effective_size: The number of independent rows that would be as noisy as these, which cluster by user.
        hourly_visitor_counts: The visitors in each hour of local time.
        duplicate_count: The impressions that have the user, item and timestamp of another.
        user_count: The number of distinct user ids.
        top_user_id: The most active user id.
        max_user_impressions: The impressions of that user.
        active_user_impressions: The 90th percentile of the impressions of a user, without the most active one.
        success_counts: The sum of each outcome column.
        columns: The profiles of the impressions' other columns, or of the orders' value, by name.
    """

    volume: float = Field(alias="volume")
    visitor_count: int = Field(alias="visitors")
    effective_size: float = Field(alias="effective")
    hourly_visitor_counts: list[int] = Field(alias="hours")
    duplicate_count: int = Field(0, alias="repeats")
    user_count: int = Field(0, alias="users")
    top_user_id: str = Field("", alias="top_user")
    max_user_impressions: int = Field(0, alias="heaviest")
    active_user_impressions: int = Field(0, alias="active_user")
    success_counts: dict[str, float] = Field({}, alias="successes")
    columns: dict[str, ColumnProfile] = Field({}, alias="columns")


@dataclass(frozen=True)
class ProfileStore:
    """The profiles and id hashes of the batches in `batches`, computed on first use and kept in the workspace."""

    batches: BatchStore
    _cached_profiles: dict[str, BatchProfile] = field(default_factory=dict)

    def get_key(self, batch: Batch) -> str:
        """Return the name of the directory that holds the profile of `batch`."""
        # DuckDB's hashes may change between its releases.
        return compute_fingerprint(
            FORMAT_VERSION, batch.fingerprint, self.batches.workspace.settings.timezone, duckdb.__version__
        )

    def get_profile(self, batch: Batch) -> BatchProfile:
        """Return the profile of `batch`, which must have rows."""
        if batch.fingerprint not in self._cached_profiles:
            path = self._get_directory(batch) / PROFILE_FILE
            if not path.exists():
                write_text(path, self._compute_profile(batch).model_dump_json())
            self._cached_profiles[batch.fingerprint] = BatchProfile.model_validate_json(path.read_bytes())
        return self._cached_profiles[batch.fingerprint]

    def get_id_hashes(self, batch: Batch, id_key: IdKey) -> np.ndarray:
        """Return the ascending hashes of the distinct non-null `id_key` of `batch`, apart from those of refunds.

        Any prefix is a random sample.
        """
        path = self._get_directory(batch) / f"{id_key}.npy"
        if not path.exists():
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, self._compute_id_hashes(batch, id_key))
        return np.asarray(np.load(path, mmap_mode="r"))

    def precompute(self, batch: Batch) -> None:
        """Store the profile and the id hashes that the checks of `batch`, which must have rows, will ask for."""
        self.get_profile(batch)
        for column in ID_COLUMNS:
            self.get_id_hashes(batch, column)

    def _get_directory(self, batch: Batch) -> Path:
        return self.batches.workspace.data_directory / "profiles" / batch.table / self.get_key(batch)

    def _compute_id_hashes(self, batch: Batch, id_key: IdKey) -> np.ndarray:
        columns = ["user_id", "item_id"] if id_key == "user_item" else [id_key]
        if not all(batch.value_counts.get(column) for column in columns):
            return np.array([], np.uint64)
        conditions = [f"not {build_refund_condition(batch)}", *(f"{column} is not null" for column in columns)]
        if id_key == "user_item" and batch.table != "impressions" and "impression_id" in batch.value_counts:
            conditions.append("impression_id is null")
        rows_sql = self.batches.scan_rows(batch)
        query = f"select hash({', '.join(columns)}) as id from {rows_sql} where {' and '.join(conditions)}"
        return select_distinct(self.batches.database.execute(query).fetchnumpy()["id"])

    def _compute_profile(self, batch: Batch) -> BatchProfile:
        select_list = f"epoch_us(timestamp) as time, {build_refund_condition(batch)} as is_refund"
        if batch.table == "impressions":
            select_list += f", {build_visitor_hash(batch)} as visitor, hash(user_id, item_id, timestamp) as event"
            select_list += ", user_id is not null as has_user"
        arrays = self.batches.database.execute(
            f"select {select_list} from {self.batches.scan_rows(batch)}"
        ).fetchnumpy()
        # Refunds are often booked in bulk, on any day and at any hour.
        hours = self._compute_local_hours(arrays["time"])[~arrays["is_refund"]]
        volume, success_counts = self._query_totals(batch)
        profile = BatchProfile(
            volume=volume,
            visitor_count=len(hours),
            effective_size=min(volume, batch.row_count),
            hourly_visitor_counts=np.bincount(hours, minlength=HOURS_PER_DAY).tolist(),
            success_counts=success_counts,
        )
        if batch.table == "impressions":
            self._add_visitor_statistics(profile, batch, arrays["visitor"], arrays["has_user"])
            profile.hourly_visitor_counts = _count_hourly_visitors(arrays["visitor"], hours)
            profile.duplicate_count = batch.row_count - len(select_distinct(arrays["event"]))
            profile.columns = self._compute_column_profiles(batch)
        elif "value" in batch.value_counts:
            profile.columns = {"value": self._compute_value_profile(batch)}
        return profile

    def _add_visitor_statistics(
        self, profile: BatchProfile, batch: Batch, visitor_hashes: np.ndarray, has_user: np.ndarray
    ) -> None:
        user_hashes, rows_per_user = np.unique(visitor_hashes[has_user], return_counts=True)
        _, rows_per_page = np.unique(visitor_hashes[~has_user], return_counts=True)
        profile.user_count = len(rows_per_user)
        profile.visitor_count = len(rows_per_user) + len(rows_per_page)
        profile.effective_size = compute_effective_size(np.concatenate([rows_per_user, rows_per_page]))
        if profile.user_count > 1:
            top_index = rows_per_user.argmax()
            query = (
                f"select user_id from {self.batches.scan_rows(batch)} where hash(user_id) = {user_hashes[top_index]}"
            )
            [(profile.top_user_id,)] = self.batches.database.execute(f"{query} limit 1").fetchall()
            profile.max_user_impressions = int(rows_per_user[top_index])
            profile.active_user_impressions = int(np.quantile(np.delete(rows_per_user, top_index), 0.9))

    def _query_totals(self, batch: Batch) -> tuple[float, dict[str, float]]:
        """Return the volume of `batch`, and the sum of each of its outcome columns."""
        outcome_columns = [column for column in OUTCOME_COLUMNS if column in batch.value_counts]
        aggregates = ["round(sum(impressions), 6)" if batch.table == "counts" else "count(*)"]
        aggregates += [f"round(sum({column}::double), 6)" for column in outcome_columns]
        query = f"select {', '.join(aggregates)} from {self.batches.scan_rows(batch)}"
        [(volume, *success_counts)] = self.batches.database.execute(query).fetchall()
        return volume, dict(zip(outcome_columns, success_counts, strict=True))

    def _compute_column_profiles(self, batch: Batch) -> dict[str, ColumnProfile]:
        excluded_columns = (
            *ID_COLUMNS,
            *OUTCOME_COLUMNS,
            *EXPERIMENT_COLUMNS,
            *PAGE_COLUMNS,
            "timestamp",
            "day",
        )
        columns = [column for column in batch.value_counts if column not in excluded_columns]
        if not columns:
            return {}
        sample = self.batches.database.sql(
            f"select {', '.join(map(sql.quote_identifier, columns))} from {self.batches.scan_rows(batch)} "
            f"where {build_sample_condition(batch.row_count, SAMPLE_ROWS)}"
        ).to_arrow_table()
        return {name: compute_column_profile(sample[name].drop_null()) for name in sample.column_names}

    def _compute_value_profile(self, batch: Batch) -> ColumnProfile:
        is_sampled = build_sample_condition(batch.row_count, SAMPLE_ROWS, ", ".join(batch.value_counts))
        query = f"select value from {self.batches.scan_rows(batch)} where value >= 0 and {is_sampled}"
        return compute_column_profile(self.batches.database.sql(query).to_arrow_table()["value"], MIN_ORDER_VALUES)

    def _compute_local_hours(self, epoch_microseconds: np.ndarray) -> np.ndarray:
        # Every time zone's offset is a whole number of quarter hours, so only the quarters need converting.
        quarters = epoch_microseconds // QUARTER_HOUR_MICROSECONDS
        local_time = convert_to_zone(
            f"make_timestamp(range * {QUARTER_HOUR_MICROSECONDS})", self.batches.workspace.settings.timezone
        )
        query = f"select hour({local_time}) as hour from range({quarters.min()}, {quarters.max() + 1}) order by range"
        hour_by_quarter = self.batches.database.execute(query).fetchnumpy()["hour"]
        return hour_by_quarter[quarters - quarters.min()]


def _count_hourly_visitors(user_hashes: np.ndarray, hours: np.ndarray) -> list[int]:
    # The hour replaces the lowest five bits of the user's hash, so that one sort finds the distinct pairs.
    user_hours = select_distinct(user_hashes >> 5 << 5 | hours.astype(np.uint64))
    return np.bincount((user_hours & 0b11111).astype(int), minlength=HOURS_PER_DAY).tolist()
