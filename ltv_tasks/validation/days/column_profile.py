"""Summary statistics of one column of a day's impressions or conversions."""

import zlib
from collections import Counter

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.stored_model import StoredModel

COMMON_VALUE_COUNT = 50
MIN_NONZERO_VALUES = 20
QUANTILE_LEVELS = np.linspace(0, 1, 21)


class ColumnProfile(StoredModel):
    """Statistics of a sample of a column's non-null values.

    Attributes:
        mode_share: The share of the most common value.
        magnitude_quantiles: For a numeric column, the quantiles at `QUANTILE_LEVELS` of its nonzero absolute values.
        common_value_shares: For a categorical column, the shares of its most common values, by their CRC-32.
        embedding_length: For an embedding column, the length of its lists.
    """

    sample_size: int = Field(alias="sampled")
    distinct_count: int = Field(0, alias="distinct")
    mode_share: float = Field(0, alias="top")
    magnitude_quantiles: list[float] = Field([], alias="sizes")
    common_value_shares: dict[int, float] = Field({}, alias="common")
    embedding_length: int = Field(0, alias="length")


def compute_column_profile(values: pa.ChunkedArray, min_nonzero_count: int = MIN_NONZERO_VALUES) -> ColumnProfile:
    """Return the profile of `values`, a sample without nulls. Quantiles need `min_nonzero_count` nonzero values."""
    profile = ColumnProfile(sample_size=len(values))
    if not len(values):
        return profile
    if pa.types.is_list(values.type):
        profile.embedding_length = len(values[0])
        return profile
    if pa.types.is_string(values.type):
        counter = Counter(values.to_pylist())
        counts = np.array(list(counter.values()))
        common_values = sorted(counter, key=lambda value: (-counter[value], value))[:COMMON_VALUE_COUNT]
        profile.common_value_shares = {
            zlib.crc32(value.encode()): counter[value] / len(values) for value in common_values
        }
    else:
        numbers = values.to_numpy()
        _, counts = np.unique(numbers, return_counts=True)
        if np.count_nonzero(numbers) >= min_nonzero_count:
            profile.magnitude_quantiles = np.quantile(np.abs(numbers[numbers != 0]), QUANTILE_LEVELS).tolist()
    profile.distinct_count = len(counts)
    profile.mode_share = float(counts.max() / len(values))
    return profile
