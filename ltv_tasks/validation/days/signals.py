"""How well each column of a day's impressions, on its own, predicts which of them convert."""

import math

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.statistics.importance import compute_effective_size
from ltv_tasks.validation.days.profile import (
    EXPERIMENT_COLUMNS,
    PAGE_COLUMNS,
)
from ltv_tasks.validation.days.row_sql import build_sample_condition, build_visitor_hash, select_links

# An AUC needs this many converted impressions, and as many unconverted ones.
MIN_CONVERSIONS = 20
# A column without a baseline leaks the outcome if its AUC is further than this from 0.5.
MAX_UNEXPLAINED_STRENGTH = 0.3
CONVERTED_SAMPLE_ROWS = 2000
UNCONVERTED_SAMPLE_ROWS = 4000
# Added to the row count of each category value, to shrink the scores of rare values towards 0.
SMOOTHING_ROWS = 5
EXCLUDED_COLUMNS = (
    *EXPERIMENT_COLUMNS,
    *PAGE_COLUMNS,
    "impression_id",
    "user_id",
    "item_id",
    "timestamp",
    "day",
    "converted",
    "price",
)


class OutcomeSignals(StoredModel):
    """The predictive power of each column on one day.

    Attributes:
        auc: By column, the probability that a converted impression ranks above an unconverted one; 0.5 is chance.
        standard_error: The standard error of each AUC.
    """

    auc: dict[str, float] = Field({}, alias="auc")
    standard_error: float = Field(1, alias="error")


def measure_signals(batches: BatchStore, impressions: Batch, conversions: Batch | None) -> OutcomeSignals:
    """Return the AUC of each column of `impressions`, or no AUC if either outcome has too few rows.

    Args:
        batches: The store that holds both batches.
        impressions: One day of impressions.
        conversions: The conversions that define the outcome. If None, the column `converted` defines it.
    """
    columns = [column for column in impressions.value_counts if column not in EXCLUDED_COLUMNS]
    if not columns:
        return OutcomeSignals()
    return measure_sample_signals(_sample_by_outcome(batches, impressions, conversions, columns), columns)


def measure_sample_signals(sample: pa.Table, columns: list[str]) -> OutcomeSignals:
    """Return the AUC of each of `columns` of `sample`, which also has `_outcome` and `_user`, a hash of the visitor."""
    is_converted = sample["_outcome"].to_numpy()
    user_hashes = sample["_user"].to_numpy()
    if min(is_converted.sum(), (~is_converted).sum()) < MIN_CONVERSIONS:
        return OutcomeSignals()
    auc = {
        column: _compute_auc(_compute_scores(sample[column], is_converted, user_hashes), is_converted)
        for column in columns
        if not pa.types.is_list(sample[column].type)
    }
    variance_sum = 0.0
    for has_outcome in (is_converted, ~is_converted):
        _, rows_per_user = np.unique(user_hashes[has_outcome], return_counts=True)
        variance_sum += 1 / compute_effective_size(rows_per_user)
    # Without a signal, ranks are uniform, and a uniform distribution on [0, 1] has the variance 1/12.
    return OutcomeSignals(auc=auc, standard_error=math.sqrt(variance_sum / 12))


def _sample_by_outcome(
    batches: BatchStore, impressions: Batch, conversions: Batch | None, columns: list[str]
) -> pa.Table:
    """Return `columns`, `_outcome` and `_user` for a sample of `impressions` that is stratified by outcome."""
    rows = batches.scan_rows(impressions)
    if conversions:
        links = f"(select link from ({select_links(batches, conversions)}))"
        outcome = f"(hash(impression_id) in {links} or hash(user_id, item_id) in {links})"
        converted_count = conversions.row_count
    else:
        outcome = "converted"
        [(converted_count,)] = batches.database.execute(f"select count(*) from {rows} where converted").fetchall()
    converted_condition = build_sample_condition(converted_count, CONVERTED_SAMPLE_ROWS)
    unconverted_condition = build_sample_condition(impressions.row_count - converted_count, UNCONVERTED_SAMPLE_ROWS)
    return batches.database.sql(
        f"select {outcome} as _outcome, {build_visitor_hash(impressions)} as _user, "
        f"{', '.join(map(sql.quote_identifier, columns))} "
        f"from {rows} "
        f"where (({converted_condition}) and ({outcome}) or {unconverted_condition}) and _outcome is not null "
        "order by impression_id"
    ).to_arrow_table()


def _compute_auc(scores: np.ndarray, is_converted: np.ndarray) -> float:
    """Return the Mann–Whitney U of `scores` over the number of pairs. A tie counts half."""
    converted_scores = scores[is_converted]
    unconverted_scores = np.sort(scores[~is_converted])
    lower_counts = np.searchsorted(unconverted_scores, converted_scores, "left")
    lower_or_equal_counts = np.searchsorted(unconverted_scores, converted_scores, "right")
    return float((lower_counts + lower_or_equal_counts).mean() / 2 / len(unconverted_scores))


def _compute_scores(values: pa.ChunkedArray, is_converted: np.ndarray, user_hashes: np.ndarray) -> np.ndarray:
    """Return numeric `values` as they are, with nulls lowest, and categorical ones as their excess conversion rate.

    The rate is cross-fitted on two folds of users, so that a rare value cannot predict its own rows.
    """
    if not pa.types.is_string(values.type):
        return values.cast(pa.float64()).fill_null(-math.inf).to_numpy()
    codes = values.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    scores = np.zeros(len(codes))
    for is_scored in (user_hashes % 2 == 0, user_hashes % 2 == 1):
        is_fitted = ~is_scored
        if not is_fitted.any():
            continue
        residuals = is_converted[is_fitted] - is_converted[is_fitted].mean()
        residual_sums = np.bincount(codes[is_fitted], residuals, minlength=codes.max() + 1)
        row_counts = np.bincount(codes[is_fitted], minlength=codes.max() + 1)
        excess_rates = residual_sums / (row_counts + SMOOTHING_ROWS)
        scores[is_scored] = excess_rates[codes[is_scored]].round(9)
    return scores
