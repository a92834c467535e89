"""The processing of one /rank request: recall, the auction, and the fallback to the plain auction."""

import logging
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.auction.assignment import TREATMENT
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.messages import CandidateExplanation, RankReply, RankRequest, Winner, normalize_item_ids
from ltv_ranker.server.request_features import Features, conform_to_model, read_features
from ltv_ranker.server.watcher import ServingState

log = logging.getLogger(__name__)

CANDIDATE_COLUMN_TYPES = {"item_id": pa.string(), "bid": pa.float64(), "ecvr": pa.float64(), "base_score": pa.float64()}
PLAIN_AUCTION_REASONS_BY_MODE = {
    "off": 'ranking.mode is "off".',
    "shadow": 'ranking.mode is "shadow".',
    "live": "The user is not in the experiment's treatment group.",
}


@dataclass(frozen=True)
class AuctionDecision:
    """The result of one /rank request, with all that the decision log needs.

    Attributes:
        user_id: The id as the loader stores it, or None for an anonymous visitor.
        features: The features to log, under the pipeline's names.
        ranked: The result of `Ranker.rank`, with its explanation if that was asked for.
        is_fallback: Whether a value model should have taken part, and could not.
    """

    decided_at: datetime
    user_id: str | None
    features: Features
    ranked: pa.Table
    reply: RankReply
    is_fallback: bool


def run_auction(state: ServingState, request: RankRequest, logs_candidates: bool) -> AuctionDecision:
    """Answer `request` with the settings and the artifacts in `state`.

    Args:
        logs_candidates: Whether the decision log needs the explanation, even if `request` does not ask for it.

    Raises:
        InvalidInputError: If the request is invalid even for the plain auction.
    """
    request_id = uuid.uuid7().hex  # ordered by time, so a search skips files by their Parquet statistics
    decided_at = datetime.now(UTC)
    settings = state.settings
    try:
        user_id = state.ranker.request_reader.normalize_user_id(request.user_id)
    except ValueError as error:
        raise InvalidInputError(f"user_id: {error}") from None
    features = read_features(request.features, state.ranker.request_reader)
    reserve = settings.ranking.reserve if request.reserve is None else request.reserve
    uses_ectr = bool(state.model and state.model.weights.uses_ectr)
    table = _build_request_table(request, features, reserve, _select_competitors(state, request, reserve), uses_ectr)
    explain = request.explain or logs_candidates
    ranked, fallback_reason = _rank_with_fallback(state, table, request.slots, explain)
    if explain and request.recall:
        ranked = _mark_unrecalled(ranked, request)

    group = None
    if "experiment_group" in ranked.schema.names and len(ranked):
        group = ranked["experiment_group"][0].as_py()
    shadow_winners = None
    if "shadow_won" in ranked.schema.names:
        shadow_winners = ranked["item_id"].filter(ranked["shadow_won"]).to_pylist()
    is_treated = settings.ranking.mode == "live" and (group == TREATMENT or not settings.experiment.name)
    is_value_auction = is_treated and not fallback_reason
    notes = []
    if request.recall and not state.posteriors:
        notes.append("No posteriors are in use, so every eligible candidate competed.")
    if not is_value_auction and len(ranked):
        reason = fallback_reason or PLAIN_AUCTION_REASONS_BY_MODE[settings.ranking.mode]
        notes.append(f"This was the plain auction. {reason}")
    reply = RankReply(
        request_id=request_id,
        winners=_extract_winners(ranked, request_id),
        auction="value" if is_value_auction else "plain",
        notes=notes,
        model_version=None if fallback_reason else state.versions["value"],
        experiment_group=group,
        shadow_winners=shadow_winners,
        candidates=_extract_explanations(ranked) if request.explain else None,
    )
    is_fallback = bool(fallback_reason)
    logged_features = conform_to_model(features, state.model)
    return AuctionDecision(decided_at, user_id, logged_features, ranked, reply, is_fallback)


def _rank_with_fallback(
    state: ServingState, table: pa.Table, slot_count: int, explain: bool
) -> tuple[pa.Table, str | None]:
    """Return the ranked `table` and, if the value model could not be used, the reason.

    An error of the model alone must not fail the auction: a new champion may need a feature that no client sends yet.
    """
    if not state.model:
        return state.plain_ranker.rank(table, slot_count, explain), state.problems.get("value")
    try:
        return state.ranker.rank(table, slot_count, explain), None
    except InvalidInputError as error:
        try:
            return state.plain_ranker.rank(table, slot_count, explain), str(error)
        except InvalidInputError:
            raise error from None
    except Exception:
        log.exception("Value model %s failed.", state.model.version)
        reason = f"Value model {state.model.version} failed. See the server's log."
        return state.plain_ranker.rank(table, slot_count, explain), reason


def _select_competitors(state: ServingState, request: RankRequest, reserve: float) -> list[bool]:
    """Return whether each candidate of `request` takes part in the auction."""
    if not (request.recall and state.posteriors):
        return [candidate.eligible for candidate in request.candidates]
    # Recall draws only among the candidates that could win, so that the whole recall set competes.
    admitted_ids = [
        candidate.item_id
        for candidate in request.candidates
        if candidate.eligible and (candidate.bid is None or candidate.bid >= reserve)
    ]
    recalled_ids = set(state.ranker.recall(request.recall, admitted_ids))
    return [candidate.item_id in recalled_ids for candidate in request.candidates]


def _build_request_table(
    request: RankRequest, features: Features, reserve: float, is_competing: list[bool], uses_ectr: bool
) -> pa.Table:
    shared_values = {"request_id": "this", "user_id": request.user_id, "reserve": float(reserve), **features}
    columns = {name: pa.repeat(value, len(is_competing)) for name, value in shared_values.items()}
    for name, data_type in CANDIDATE_COLUMN_TYPES.items():
        columns[name] = pa.array([getattr(candidate, name) for candidate in request.candidates], data_type)
    # The presence of this column decides whether ectr or ecvr is the rate of a billed click, in a fallback too.
    if uses_ectr or any("ectr" in candidate.model_fields_set for candidate in request.candidates):
        columns["ectr"] = pa.array([candidate.ectr for candidate in request.candidates], pa.float64())
    if any(candidate.bidder_id for candidate in request.candidates):
        columns["bidder_id"] = pa.array([candidate.bidder_id for candidate in request.candidates], pa.string())
    columns["eligible"] = pa.array(is_competing, pa.bool_())
    return pa.table(columns)


def _mark_unrecalled(ranked: pa.Table, request: RankRequest) -> pa.Table:
    """Correct the outcome of the candidates that are ineligible in `ranked` only because of `request.recall`."""
    is_eligible = pa.array([candidate.eligible for candidate in request.candidates], pa.bool_())
    is_below_reserve = pc.less(ranked["bid"], ranked["reserve"]).fill_null(False)
    is_excluded = pc.and_not(is_eligible, ranked["eligible"])
    outcome = pc.if_else(is_excluded, pc.if_else(is_below_reserve, "below_reserve", "not_recalled"), ranked["outcome"])
    return ranked.set_column(ranked.schema.get_field_index("outcome"), "outcome", outcome)


def _extract_explanations(ranked: pa.Table) -> list[CandidateExplanation]:
    """Return the explanation of each row of `ranked`, with its rivals spelt as in the request."""
    item_ids = ranked["item_id"].to_pylist()
    spellings = dict(zip(normalize_item_ids(item_ids), item_ids, strict=True))
    names = [name for name in ranked.schema.names if name in CandidateExplanation.model_fields]
    rival_names = [name for name in names if name.endswith("rival_item_id")]
    return [
        CandidateExplanation.model_validate(row | {name: spellings.get(row[name]) for name in rival_names})
        for row in ranked.select(names).to_pylist()
    ]


def _extract_winners(ranked: pa.Table, request_id: str) -> list[Winner]:
    columns = {name: ranked[name] for name in ranked.schema.names if name in Winner.model_fields}
    winners = []
    for row in np.flatnonzero(ranked["won"].to_numpy()).tolist():
        values: dict[str, Any] = {"ectr": None} | {name: column[row].as_py() for name, column in columns.items()}
        # Impressions with equal timestamps are ordered by id, so this suffix orders them by slot.
        impression_id = f"{request_id}-{values['slot']:03}"
        winners.append(Winner(**values, impression_id=impression_id))
    return sorted(winners, key=lambda winner: winner.slot)
