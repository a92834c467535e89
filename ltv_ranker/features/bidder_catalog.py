"""The bidder of each item, as the catalog of a value artifact has it from the table `items`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.value_format import CATALOG_FILE
from ltv_ranker.features.lookup import AsOfIndex


@dataclass(frozen=True)
class BidderCatalog:
    """The bidders of the catalog that `as_of_index` indexes.

    Attributes:
        bidder_ids: The bidder of each catalog row, and a final null for unknown items. None if no item has a bidder.
        version: The value version that it was loaded from, if it was loaded without that version's model.
    """

    as_of_index: AsOfIndex
    bidder_ids: pa.Array | None
    version: str = ""

    @classmethod
    def from_catalog(cls, catalog: pa.Table, as_of_index: AsOfIndex, version: str = "") -> Self:
        """Extract the bidders of `catalog`, whose index is `as_of_index`."""
        if "bidder_id" not in catalog.column_names:
            return cls(as_of_index, None, version)
        bidder_ids = catalog["bidder_id"].cast(pa.string()).combine_chunks()
        return cls(as_of_index, pa.concat_arrays([bidder_ids, pa.nulls(1, pa.string())]), version)

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read the bidders of the value version `artifact`, and nothing of its model."""
        catalog = pq.read_table(artifact.directory / CATALOG_FILE)
        return cls.from_catalog(catalog, AsOfIndex(catalog, "item_id"), artifact.version)

    def fill_missing(self, bidder_ids: pa.Array | None, item_ids: pa.Array, timestamps: np.ndarray) -> pa.Array | None:
        """Return `bidder_ids`, in which the bidders of `item_ids` as of `timestamps` replace None or a null."""
        if self.bidder_ids is None or (bidder_ids is not None and not bidder_ids.null_count):
            return bidder_ids
        listed_ids = self.bidder_ids.take(self.as_of_index.find_rows(item_ids, timestamps) % len(self.bidder_ids))
        return listed_ids if bidder_ids is None else pc.coalesce(bidder_ids, listed_ids)
