"""Decisions as rows of the input tables `impressions` and `candidates`, and of `explanations`, which is no input.

A page is one request_id, with an impression for each slot, and one row for each candidate of the request.
"""

import json
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.features.lookup import get_column_arrays
from ltv_ranker.ranker import Q_COLUMNS
from ltv_ranker.request_values import normalize_ids
from ltv_ranker.schemas import DECISION_LOG_COLUMN, IMPRESSIONS
from ltv_ranker.server.decision import AuctionDecision
from ltv_ranker.server.messages import MAX_FEATURES, CandidateExplanation
from ltv_ranker.user_hashes import hash_user_id

log = logging.getLogger(__name__)

CANDIDATE_COLUMNS = ["request_id", "item_id", "bidder_id", "bid", "ecvr", "ectr", "eligible", "reserve"]
# A buffered entry has these once, in its impressions, and not in each candidate's row.
PAGE_SCHEMA = pa.schema(
    {
        "request_id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "model_version": pa.string(),
        "experiment_group": pa.string(),
    }
)
NON_FLOAT_TYPES = {"id": pa.string(), "outcome": pa.string(), "slot": pa.int32(), "eligible": pa.bool_()}  # by suffix
BUFFERED_TYPES = {
    name: NON_FLOAT_TYPES.get(name.rpartition("_")[2], pa.float64())
    for name in (*CandidateExplanation.model_fields, "ecvr", "ectr", "eligible")
}
EXPLANATIONS_SCHEMA = pa.schema([*PAGE_SCHEMA, *BUFFERED_TYPES.items()])
BYTES_PER_BUFFERED_COLUMN = 600  # Arrow's objects and padding
UNLOGGED_WINNER_FIELDS = {*Q_COLUMNS, "score"}
# The Arrow type for each column type of the impressions. The others are float64.
ARROW_TYPES = {
    "id": pa.string(),
    "category": pa.string(),
    "time": pa.timestamp("us", "UTC"),
    "slot": pa.int32(),
    "flag": pa.bool_(),
}


@dataclass(frozen=True)
class DecisionLogEntry:
    """The part of a decision that is buffered until it is written.

    Attributes:
        impressions: One row per winner, best slot first.
        candidates: One row per candidate, with columns of `BUFFERED_TYPES`, or None if they are not logged.
    """

    impressions: list[dict[str, Any]]
    candidates: pa.Table | None

    @classmethod
    def from_decision(cls, decision: AuctionDecision, has_candidates: bool) -> Self:
        """Extract the impressions of `decision`, and its candidates if `has_candidates` is true."""
        reply = decision.reply
        ranked = decision.ranked
        shared_values: dict[str, Any] = {"request_id": reply.request_id, "user_id": decision.user_id}
        shared_values |= {"timestamp": decision.decided_at, **decision.features}
        shared_values |= {"experiment_group": reply.experiment_group, "model_version": reply.model_version}
        shared_values["is_plain_auction"] = reply.auction == "plain"
        impressions = []
        for winner in reply.winners:
            row = ranked["item_id"].index(winner.item_id).as_py()
            candidate_values = {name: ranked[name][row].as_py() for name in ("bid", "base_score")}
            impressions.append(winner.model_dump(exclude=UNLOGGED_WINNER_FIELDS) | candidate_values | shared_values)
        if not has_candidates:
            return cls(impressions, None)
        if reply.winners[0].price is None:  # base_score ranked, and any bids were ignored
            ranked = ranked.drop_columns("bid")
        return cls(impressions, ranked.select([name for name in ranked.schema.names if name in BUFFERED_TYPES]))

    @property
    def user_hash(self) -> str | None:
        """The hash of the user's id, or None for an anonymous request."""
        user_id = self.impressions[0]["user_id"]
        return hash_user_id(user_id) if user_id else None

    @property
    def size_bytes(self) -> int:
        """An estimate of the memory that the entry takes while it is being written."""
        value_count = sum(len(value) if isinstance(value, list) else 1 for value in self.impressions[0].values())
        candidate_bytes = 0
        if self.candidates:
            candidate_bytes = 3 * self.candidates.get_total_buffer_size()
            candidate_bytes += BYTES_PER_BUFFERED_COLUMN * self.candidates.num_columns
        return 2000 + 100 * value_count * len(self.impressions) + candidate_bytes


def build_impressions_table(entries: list[DecisionLogEntry]) -> pa.Table:
    """Return the impressions of `entries`, with a column for each of their `MAX_FEATURES` most frequent features."""
    rows = [row for entry in entries for row in entry.impressions]
    row_counts = Counter(name for row in rows for name in row)
    features = [name for name, _ in row_counts.most_common() if name not in IMPRESSIONS.columns]
    if omitted_features := features[MAX_FEATURES:]:
        log.warning("%d rare features are not logged, such as %r.", len(omitted_features), omitted_features[0])
    names = [*(name for name in row_counts if name in IMPRESSIONS.columns), *features[:MAX_FEATURES]]
    return _finish_table(pa.table({name: _build_column(name, [row.get(name) for row in rows]) for name in names}))


def build_explanations_table(entries: list[DecisionLogEntry]) -> pa.Table | None:
    """Return the candidates of `entries` with `EXPLANATIONS_SCHEMA`, or None if no entry has any."""
    pages = [(entry.impressions[0], entry.candidates) for entry in entries if entry.candidates]
    if not pages:
        return None
    page_values, candidate_tables = zip(*pages, strict=True)
    page_index = np.arange(len(pages)).repeat(list(map(len, candidate_tables)))
    columns = get_column_arrays(pa.Table.from_pylist(list(page_values), PAGE_SCHEMA).take(page_index))
    columns |= {name: pa.nulls(len(page_index), data_type) for name, data_type in BUFFERED_TYPES.items()}
    columns |= get_column_arrays(pa.concat_tables(candidate_tables, promote_options="default"))
    columns["item_id"] = normalize_ids(columns["item_id"])  # as the rivals are spelt
    # `eligible` is whether a candidate competed.
    columns["eligible"] = pc.and_not(columns["eligible"], pc.equal(columns["outcome"], "below_reserve"))
    return pa.table(columns, EXPLANATIONS_SCHEMA)


def build_candidates_table(explanations: pa.Table) -> pa.Table | None:
    """Return the rows of `explanations` that have bids as the input table `candidates`, or None without any."""
    candidates = explanations.select(CANDIDATE_COLUMNS).filter(explanations["bid"].is_valid())
    return _finish_table(candidates) if candidates else None


def _finish_table(table: pa.Table) -> pa.Table:
    """Mark `table` for the loader, and drop an all-null ectr, which would replace ecvr as the billed click rate."""
    table = table.append_column(DECISION_LOG_COLUMN, pa.repeat(True, len(table)))
    return table.drop_columns("ectr") if table["ectr"].null_count == len(table) else table


def _build_column(name: str, values: list[Any]) -> pa.Array:
    if name in IMPRESSIONS.columns:
        return pa.array(values, ARROW_TYPES.get(IMPRESSIONS.columns[name], pa.float64()))
    values = _keep_most_common_shape(name, values)
    try:
        return pa.array(values)
    except pa.ArrowException:
        # Clients disagree on this feature's type. As text it loads like a CSV column, and only invalid rows are lost.
        return pa.array([value if value is None or isinstance(value, str) else json.dumps(value) for value in values])


def _keep_most_common_shape(name: str, values: list[Any]) -> list[Any]:
    """Set to null the `values` of the feature `name` that lack its most common shape: scalar, or a list length."""
    lengths = [len(value) if isinstance(value, list) else 0 for value in values]
    length_counts = Counter(length for length, value in zip(lengths, values, strict=True) if value is not None)
    if len(length_counts) <= 1:
        return values
    [(common_length, common_count)] = length_counts.most_common(1)
    shape = f"a list of {common_length} numbers" if common_length else "a single value"
    log.warning(
        "%r is logged as null in %d rows where it is not %s.", name, length_counts.total() - common_count, shape
    )
    return [value if length == common_length else None for length, value in zip(lengths, values, strict=True)]
