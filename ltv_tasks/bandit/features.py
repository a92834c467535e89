"""Converting an items table to arrays in the order of the ids, so that no result depends on the table's row order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.lookup import VALIDITY_COLUMNS, sort_by_version
from ltv_tasks.bandit.embedding_column import EmbeddingColumn, normalize_rows
from ltv_tasks.embeddings.item_embeddings import TEXT_COLUMNS, list_embedding_columns

UNSTRUCTURED_COLUMNS = {"item_id", "embedding", "bidder_id", *VALIDITY_COLUMNS, *TEXT_COLUMNS}
CATEGORICAL_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.bool_())


@dataclass(frozen=True)
class ItemFeatures:
    """The features of each item. An item's row is its index in `ids`.

    Attributes:
        ids: The item ids, sorted.
        normal_scores: For each numeric column, the normal scores of its ranks, which are robust to skew and
            outliers. A missing value is NaN.
        category_codes: For each categorical column, its codes. A missing value is a category too.
        embeddings: The columns `embedding` and `embedding_*`, by name.
    """

    ids: pa.Array
    normal_scores: dict[str, np.ndarray]
    category_codes: dict[str, np.ndarray]
    embeddings: dict[str, EmbeddingColumn]

    @classmethod
    def from_table(cls, items: pa.Table) -> Self:
        """Extract the features of `items`, which has one row for each item. Its embeddings must be validated."""
        ids = items["item_id"].combine_chunks()
        order = pc.sort_indices(ids).to_numpy()
        normal_scores = {}
        category_codes = {}
        for name in sorted(set(items.column_names) - UNSTRUCTURED_COLUMNS):
            column = items[name].combine_chunks()
            if pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            if pa.types.is_nested(column.type) or column.null_count == len(column):
                continue
            column = column.take(order)
            if pa.types.is_floating(column.type):
                column = pc.if_else(pc.is_finite(column), column, None)
            codes = pc.rank(column, tiebreaker="dense").to_numpy().astype(np.int32) - 1
            if not codes.any():
                continue
            if column.type in CATEGORICAL_TYPES:
                category_codes[name] = codes
            else:
                normal_scores[name] = _compute_normal_scores(codes, column.is_valid().to_numpy(zero_copy_only=False))
        embeddings = {name: EmbeddingColumn(items[name], np.argsort(order)) for name in list_embedding_columns(items)}
        return cls(ids.take(order), normal_scores, category_codes, embeddings)

    def __len__(self) -> int:
        return len(self.ids)

    def compute_unit_embeddings(self) -> np.ndarray:
        """Return [item, dimension]: each item's unit embeddings, concatenated and scaled to length 1, or zeros."""
        parts = [column.get_unit_embeddings(np.arange(len(self))) for column in self.embeddings.values()]
        if len(parts) == 1:
            return parts[0]
        return normalize_rows(np.hstack([np.zeros((len(self), 0), np.float32), *parts]))


def select_current_items(items: pa.Table) -> pa.Table:
    """Return each item's row of `items` with the latest `valid_from`, with `item_id` cast to a string.

    Raises:
        InvalidInputError: `items` is empty, an `item_id` is missing, or two rows have the same id and `valid_from`.
    """
    if "item_id" not in items.column_names or not len(items):
        raise InvalidInputError("The bandit needs a table of at least one item, with an `item_id` column.")
    if items["item_id"].null_count:
        raise InvalidInputError(f"{items['item_id'].null_count} items have no `item_id`.")
    items = items.set_column(items.column_names.index("item_id"), "item_id", items["item_id"].cast(pa.string()))
    if pc.count_distinct(items["item_id"]).as_py() == len(items):
        return items
    keys = items.select([name for name in ("item_id", "valid_from") if name in items.column_names])
    duplicates = keys.group_by(keys.column_names).aggregate([([], "count_all")]).filter(pc.field("count_all") > 1)
    if len(duplicates):
        raise InvalidInputError(f"The item {duplicates['item_id'][0].as_py()!r} has more than one row.")
    # Sorting only the keys avoids a copy of every version's embedding.
    versions = sort_by_version(keys.append_column("row", pa.array(np.arange(len(keys)))), "item_id")
    ids = versions["item_id"]
    is_latest = np.append(pc.not_equal(ids[:-1], ids[1:]).to_numpy(), True)
    return items.take(versions["row"].to_numpy()[is_latest])


def _compute_normal_scores(ranks: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    tie_counts = np.bincount(ranks, is_valid)
    quantiles = (tie_counts.cumsum() - tie_counts / 2) / is_valid.sum()
    return np.where(is_valid, ndtri(quantiles)[ranks], np.nan).astype(np.float32)
