"""Fitting the feature pipeline's scales, projections and vocabularies to a sample of steps."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.features.encoders import (
    CategoryEncoder,
    NumberEncoder,
    TableEncoder,
    VectorEncoder,
    convert_to_floats,
    convert_to_matrix,
)
from ltv_ranker.features.lookup import AsOfIndex, get_column_arrays, sort_by_version
from ltv_ranker.features.pipeline import FeatureEncoding, FeaturePipeline, UserFeatures, is_logged_feature
from ltv_ranker.features.recent_events import HistoryWindow
from ltv_ranker.value.causal import LEVEL_FEATURE
from ltv_tasks.statistics.pca import fit_principal_components

MIN_CATEGORY_COUNT = 20  # the effect of a rarer category cannot be distinguished from noise
MAX_CATEGORIES = 20_000
COMPONENT_COUNT = 16
VECTOR_SAMPLE_ROWS = 20_000
ITEM_SAMPLE_ROWS = 200_000
ITEM_BLOCK_ROWS = 50_000
NON_FEATURE_ITEM_COLUMNS = {"title", "description", "valid_from", "valid_to", "updated_at"}
CATALOG_COLUMNS = ("item_id", "valid_from", "valid_to", "bidder_id")


def fit_feature_pipeline(
    sample: pa.Table, users: UserFeatures, items: pa.Table, window: HistoryWindow, rate_column: str = "ecvr"
) -> FeaturePipeline:
    """Fit the encoders to the steps in `sample`, and encode the catalog.

    Args:
        sample: Rows of the steps mart.
        users: The users table.
        items: The items table, with embeddings. Items that occur only in `sample` are added without features.
        window: The recent events that the sequence encoder reads.
        rate_column: The predicted rate that the model reads.
    """
    steps = get_column_arrays(sample)
    timestamps = sample["timestamp"].to_numpy()
    items = _add_unlisted_items(items, steps["item_id"])
    item_rows = AsOfIndex(items, "item_id").find_rows(steps["item_id"], timestamps)
    item_features = items.drop_columns([name for name in items.column_names if name in NON_FEATURE_ITEM_COLUMNS])
    shown_items = item_features.take(item_rows[item_rows >= 0][:: 1 + len(item_rows) // ITEM_SAMPLE_ROWS])
    state = {name: column for name, column in steps.items() if is_logged_feature(name) or name.startswith("history_")}
    ecvr = steps[rate_column].to_numpy(False) if rate_column in steps else np.zeros(0)
    log_ecvr = np.log(ecvr[ecvr > 0]) if (ecvr > 0).any() else np.zeros(1)
    encoding = FeatureEncoding(
        state=fit_table_encoder(pa.table(state | users.look_up(steps["user_id"], timestamps))),
        item=fit_table_encoder(shown_items),
        window=window,
        rate_column=rate_column,
        log_ecvr=(log_ecvr.min() - 1, log_ecvr.mean(), log_ecvr.max() + 1),
        required=[name for name in state if is_logged_feature(name) and state[name].null_count < len(sample) / 2],
    )
    blocks = (item_features.slice(start, ITEM_BLOCK_ROWS) for start in range(0, len(items), ITEM_BLOCK_ROWS))
    encoded_blocks = [encoding.item.encode(get_column_arrays(block), len(block)) for block in blocks]
    unknown_item = encoding.item.encode({}, 1)
    numbers, codes = (np.concatenate(arrays) for arrays in zip(*encoded_blocks, unknown_item, strict=True))
    catalog = items.select([name for name in CATALOG_COLUMNS if name in items.column_names])
    return FeaturePipeline(encoding, catalog, numbers, codes)


def add_level_feature(features: FeaturePipeline, levels: np.ndarray) -> FeaturePipeline:
    """Return `features` with the auction's level as the last number of a state, unless all `levels` are NaN."""
    if np.isnan(levels).all():
        return features
    state = features.encoding.state
    numbers = [*state.numbers, _fit_number_encoder(LEVEL_FEATURE, pa.array(levels))]
    encoding = features.encoding.model_copy(
        update={"state": TableEncoder(numbers=numbers, categories=state.categories)}
    )
    return replace(features, encoding=encoding)


def fit_table_encoder(sample: pa.Table) -> TableEncoder:
    """Fit an encoder to each column of `sample` that has values, by the column's type."""
    encoder = TableEncoder(numbers=[], categories=[])
    for name in sorted(sample.column_names):
        column = sample[name].combine_chunks()
        if column.null_count == len(column):
            continue
        if pa.types.is_nested(column.type):
            encoder.numbers.append(_fit_vector_encoder(name, column))
        elif not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            encoder.numbers.append(_fit_number_encoder(name, column))
        elif (category := _fit_category_encoder(name, column)).values:
            encoder.categories.append(category)
    return encoder


def _fit_number_encoder(name: str, column: pa.Array) -> NumberEncoder:
    values = convert_to_floats(column)
    finite = np.sort(values[np.isfinite(values)])
    has_missing_indicator = len(values) - len(finite) >= MIN_CATEGORY_COUNT
    if not len(finite):
        return NumberEncoder(name=name, knots=[0], scores=[0], has_missing_indicator=has_missing_indicator)
    knots = np.unique(np.quantile(finite, np.linspace(0.001, 0.999, 41), method="nearest"))
    ranks = (np.searchsorted(finite, knots) + np.searchsorted(finite, knots, "right") + 1) / (2 * len(finite) + 2)
    normal_scores = np.array([NormalDist().inv_cdf(rank) for rank in ranks])
    winsorized = np.clip(finite, knots[0], knots[-1])
    z_scores = np.clip((knots - winsorized.mean()) / (winsorized.std() or 1), -4, 4)
    scores = (normal_scores + z_scores) / 2
    return NumberEncoder(name=name, knots=list(knots), scores=list(scores), has_missing_indicator=has_missing_indicator)


def _fit_vector_encoder(name: str, column: pa.Array) -> VectorEncoder:
    vectors = column.drop_null()
    vectors = vectors.take(np.linspace(0, len(vectors) - 1, min(len(vectors), VECTOR_SAMPLE_ROWS), dtype=int))
    components = fit_principal_components(convert_to_matrix(vectors, len(vectors[0])), COMPONENT_COUNT)
    axes = components.axes.T / np.sqrt(max(components.variances[0], 1e-12))
    return VectorEncoder(name=name, mean=components.mean.tolist(), axes=axes.tolist())


def _fit_category_encoder(name: str, column: pa.Array) -> CategoryEncoder:
    counts = pa.Table.from_struct_array(pc.value_counts(column.drop_null()))
    frequent = counts.filter(pc.field("counts") >= MIN_CATEGORY_COUNT)
    frequent = frequent.sort_by([("counts", "descending"), ("values", "ascending")])
    return CategoryEncoder(name=name, values=sorted(frequent["values"][:MAX_CATEGORIES].to_pylist()))


def _add_unlisted_items(items: pa.Table, shown_ids: pa.Array) -> pa.Table:
    """An item that was shown but is not in the items table still has an id to learn from."""
    unlisted_ids = pc.unique(shown_ids.filter(pc.invert(pc.is_in(shown_ids, items["item_id"].combine_chunks()))))
    all_items = pa.concat_tables([items, pa.table({"item_id": unlisted_ids})], promote_options="default")
    return sort_by_version(all_items, "item_id")
