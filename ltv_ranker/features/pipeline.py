"""The one path from raw columns to the network's inputs, for training and for ranking."""

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from ltv_ranker.artifacts import value_format
from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_ranker.features.encoders import TableEncoder
from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.lookup import VALIDITY_COLUMNS, AsOfIndex, get_column_arrays, sort_by_version
from ltv_ranker.features.recent_events import HistoryWindow, RecentEvents
from ltv_ranker.stored_model import StoredModel


def is_logged_feature(name: str) -> bool:
    """Return whether the column `name` is a feature that impressions and requests carry."""
    return name.startswith(("user_", "context_")) and name != "user_id"


class UserFeatures:
    """The users `table`, whose features join a state under the names users.<column>."""

    def __init__(self, table: pa.Table) -> None:
        table = sort_by_version(table, "user_id")
        self._as_of_index = AsOfIndex(table, "user_id")
        # The last row is that of an unknown user.
        self._row_count = len(table) + 1
        self._features = {
            f"users.{name}": pa.concat_arrays([column, pa.nulls(1, column.type)])
            for name, column in get_column_arrays(table).items()
            if name not in ("user_id", *VALIDITY_COLUMNS)
        }

    def pre_encode(self, encoder: TableEncoder) -> Self:
        """Return a copy whose features `encoder` has already encoded, so that no request encodes them again."""
        users = copy(self)
        users._features = encoder.encode_columns(self._features)
        return users

    def look_up(self, user_ids: pa.Array, timestamps: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
        """Return the features of `user_ids` as of `timestamps`. Those of an unknown user are missing values."""
        if not self._features:
            return {}
        rows = self._as_of_index.find_rows(user_ids, timestamps) % self._row_count
        return {
            name: column[rows] if isinstance(column, np.ndarray) else column.take(rows)
            for name, column in self._features.items()
        }


class FeatureEncoding(StoredModel):
    """The content of encoding.json: all that was fitted to turn columns into network inputs.

    Attributes:
        state: The encoder of the features of the user, the context and the history.
        item: The encoder of the items table.
        window: The events that the sequence encoder reads.
        log_ecvr: The lowest, mean and highest logarithm of eCVR in training. A mean of 0 means that it is unused.
        rate_column: The column that the model reads as its eCVR: "ecvr", or "ectr" for a click rate.
        required: The logged features that a request must have as columns, although their values may be null.
    """

    state: TableEncoder = Field(alias="state")
    item: TableEncoder = Field(alias="item")
    window: HistoryWindow = Field(alias="window")
    log_ecvr: tuple[float, float, float] = Field(alias="log_ecvr")
    required: list[str] = Field(alias="required")
    rate_column: str = Field("ecvr", alias="rate_column")


@dataclass(frozen=True)
class FeaturePipeline:
    """A fitted `encoding`, with the items that it has encoded.

    Attributes:
        catalog: The item_id, validity and bidder_id of each item row but the last, which is for unknown items.
        item_numbers: The numeric features of each item row.
        item_codes: The category codes of each item row.
    """

    encoding: FeatureEncoding
    catalog: pa.Table
    item_numbers: np.ndarray
    item_codes: np.ndarray

    @cached_property
    def _as_of_index(self) -> AsOfIndex:
        return AsOfIndex(self.catalog, "item_id")

    @cached_property
    def bidders(self) -> BidderCatalog:
        """The bidders of the catalog's items."""
        return BidderCatalog.from_catalog(self.catalog, self._as_of_index)

    def find_item_rows(self, item_ids: pa.Array, timestamps: np.ndarray) -> np.ndarray:
        """Return the item row of each of `item_ids` as of `timestamps`, or the last row for an unknown item."""
        return (self._as_of_index.find_rows(item_ids, timestamps) % len(self.item_numbers)).astype(np.int32)

    def encode(
        self,
        columns: dict[str, pa.Array],
        timestamps: np.ndarray,
        users: UserFeatures,
        recent_events: RecentEvents,
        event_items: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Return the inputs that `STEP_INPUT_NAMES` names, for each row of `columns`.

        If all rows share one state, `recent_events` and every column but item_id and ecvr may have a single row.

        Args:
            timestamps: The time of each row, which selects the versions of its user and item.
            users: The users table.
            recent_events: The history of each state.
            event_items: The item row of each event that `recent_events` refers to.
        """
        state_count = len(columns["user_id"])
        user_columns = users.look_up(columns["user_id"], timestamps[:state_count])
        numbers, codes = self.encoding.state.encode(columns | user_columns, state_count)
        return {
            "numbers": numbers,
            "codes": codes,
            **self.encode_items(columns, timestamps),
            "recent_item": event_items[recent_events.event_rows] if len(event_items) else recent_events.event_rows,
            "recent_facts": recent_events.attributes,
        }

    def encode_items(self, columns: dict[str, pa.Array], timestamps: np.ndarray) -> dict[str, np.ndarray]:
        """Return the inputs `item` and `log_ecvr` of the candidates in `columns`, as of `timestamps`."""
        lowest, mean, highest = self.encoding.log_ecvr
        name = self.encoding.rate_column
        rates = columns[name].to_numpy(False) if name in columns and mean else np.full(len(timestamps), np.nan)
        log_rates = np.log(np.minimum(np.maximum(rates, math.exp(lowest)), math.exp(highest))) - mean
        return {"item": self.find_item_rows(columns["item_id"], timestamps), "log_ecvr": log_rates.astype(np.float32)}

    def build_inputs(self, encoded: dict[str, np.ndarray]) -> NetworkInputs:
        """Add the item features to the step inputs `encoded`: the whole catalog if it is small, else the rows used."""
        candidate_rows = encoded["item"]
        recent_rows = encoded["recent_item"]
        step_count = len(candidate_rows)
        if len(self.item_numbers) <= step_count:
            return NetworkInputs(**encoded, item_numbers=self.item_numbers, item_codes=self.item_codes)
        rows = np.concatenate([candidate_rows, recent_rows.ravel()])
        if len(recent_rows) == 1:
            # The candidates of one auction differ, so deduplication gains little.
            indices = np.arange(len(rows))
        else:
            rows, indices = np.unique(rows, return_inverse=True)
        indices = indices.astype(np.int32)
        renumbered = {
            **encoded,
            "item": indices[:step_count],
            "recent_item": indices[step_count:].reshape(recent_rows.shape),
        }
        numbers = self.item_numbers.take(rows, 0)
        codes = self.item_codes.take(rows, 0)
        return NetworkInputs(**renumbered, item_numbers=numbers, item_codes=codes)

    def save(self, directory: Path) -> None:
        """Write the encoding and the catalog into the unpublished version in `directory`."""
        (directory / value_format.ENCODING_FILE).write_text(self.encoding.model_dump_json(), encoding="utf-8")
        pq.write_table(self.catalog, directory / value_format.CATALOG_FILE)
        arrays = {value_format.ITEM_NUMBERS_KEY: self.item_numbers, value_format.ITEM_CODES_KEY: self.item_codes}
        np.savez(directory / value_format.ITEM_FEATURES_FILE, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the pipeline of the value artifact in `directory`."""
        encoding = FeatureEncoding.model_validate_json((directory / value_format.ENCODING_FILE).read_bytes())
        with np.load(directory / value_format.ITEM_FEATURES_FILE) as items:
            return cls(
                encoding,
                pq.read_table(directory / value_format.CATALOG_FILE),
                items[value_format.ITEM_NUMBERS_KEY],
                items[value_format.ITEM_CODES_KEY],
            )
