"""The items of one bandit, and the arrays derived from their features. Each array is computed on first use."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.lookup import read_validity_ends
from ltv_tasks.bandit.clusters import UNASSIGNED, assign_clusters, compute_coordinates, merge_cold_clusters
from ltv_tasks.bandit.design import DesignMatrix
from ltv_tasks.bandit.features import ItemFeatures
from ltv_tasks.settings.bandit import BanditSettings

MIN_FITTED_SHARE = 0.75  # clusters are refitted when the last fit included a smaller share of the items


class Catalog:
    """A bandit's items. An item's row in every derived array is its index in the sorted `ids`.

    Args:
        items: One row for each item, with `item_id` as a string.
        settings: The clustering settings.
        previous_clusters: The result of an earlier catalog's `get_cluster_table`. New items join those clusters.
    """

    def __init__(self, items: pa.Table, settings: BanditSettings, previous_clusters: pa.Table | None = None) -> None:
        self.items = items
        self.settings = settings
        self.features = ItemFeatures.from_table(items)
        self.ids = self.features.ids
        self._previous_labels = None
        self._is_fitted = np.ones(len(self), bool)
        if previous_clusters is not None:
            aligned_clusters = previous_clusters.take(pc.index_in(self.ids, previous_clusters["item_id"]))
            is_fitted = aligned_clusters["fitted"].fill_null(False).to_numpy()
            if is_fitted.mean() >= MIN_FITTED_SHARE:
                self._previous_labels = aligned_clusters["cluster"].fill_null(UNASSIGNED).to_numpy()
                self._is_fitted = is_fitted

    def __len__(self) -> int:
        return len(self.ids)

    def find_rows(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Return the row of each of `item_ids`. An id that is not in the catalog raises InvalidInputError."""
        rows = pc.index_in(item_ids, self.ids)
        if rows.null_count:
            unknown_id = item_ids.filter(rows.is_null())[0].as_py()
            raise InvalidInputError(f"The item {unknown_id!r} is not in the bandit's catalog. Add it with `add` first.")
        return rows.to_numpy()

    @cached_property
    def validity_ends(self) -> np.ndarray | None:
        """When each item is delisted, with NaT for never, or None if no item has a `valid_to`."""
        ends = read_validity_ends(self.items)
        return None if ends is None else ends[pc.sort_indices(self.items["item_id"]).to_numpy()]

    @cached_property
    def points(self) -> np.ndarray:
        """[item, dimension], the coordinates on which items are clustered."""
        return compute_coordinates(self.features, self.settings.min_cluster_size)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each item's cluster label, which depends on the structured features and not on the counts."""
        return assign_clusters(self.points, self.settings, self._previous_labels)

    def compute_merged_clusters(self, is_hot: np.ndarray) -> np.ndarray:
        """Return the labels after merging clusters until each has `min_hot_items` items for which `is_hot` is true."""
        return merge_cold_clusters(self.clusters, self.points, is_hot, self.settings.min_hot_items)

    def get_cluster_table(self) -> pa.Table:
        """Return each item's `item_id`, its `cluster` and, as `fitted`, whether the last fit included it."""
        return pa.table({"item_id": self.ids, "cluster": self.clusters, "fitted": self._is_fitted})

    @cached_property
    def design(self) -> DesignMatrix:
        """The inputs of the learned prior's regression."""
        return DesignMatrix.from_features(self.features, self.clusters)

    @cached_property
    def unit_embeddings(self) -> np.ndarray:
        """[item, dimension], the embeddings scaled to length 1. An item without one has zeros."""
        return self.features.compute_unit_embeddings()
