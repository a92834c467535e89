"""All measurements of a trained model. They are stored in its artifact, and its gate and its report read them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.value_format import read_ranking_weights
from ltv_ranker.stored_model import StoredModel
from ltv_ranker.value.scorer import QScorer
from ltv_tasks.evaluation.accuracy import Accuracy, measure_accuracy
from ltv_tasks.evaluation.bidders import BidderEffect, compute_bidder_effects
from ltv_tasks.evaluation.calibration import Calibration, RecentAuctions, WinnerSample, calibrate_weights
from ltv_tasks.evaluation.evidence import HeldOutEffects, fit_held_out_effects, measure_placebo
from ltv_tasks.evaluation.findings import Evidence, describe_finding
from ltv_tasks.evaluation.frontier import FrontierPoint, compute_frontier
from ltv_tasks.evaluation.lift import (
    REGRESSION_ESTIMATE,
    WEIGHTED_ESTIMATES,
    LiftEvaluation,
    combine_estimates,
    estimate_by_regression,
    estimate_by_weighting,
)
from ltv_tasks.evaluation.scored_auctions import ReplayFidelity, ScoredAuctions, read_billed_rates, score_auctions
from ltv_tasks.evaluation.scored_pages import ScoredPages, find_mature_pages
from ltv_tasks.evaluation.sentinels import find_sentinels
from ltv_tasks.statistics.estimates import UnsupportedEstimateError
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.data.column_screening import ColumnScreening
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.data.logged_auctions import sample_traffic
from ltv_tasks.value.data.trajectories import Trajectories
from ltv_tasks.value.training.history import TrainingHistory
from ltv_tasks.value.training.trainer import TrainingResult

SAMPLE_STEPS = 1_000_000
RECENT_DAYS = 45
MAX_WINNER_COUNT = 100_000


class ModelReview(StoredModel, ser_json_inf_nan="constants"):
    """The contents of review.json.

    `accuracy` is None if no held-out step has a whole known horizon. In that case, or if Q is not finite, the fields
    after it keep their defaults.

    Attributes:
        uses_advantage: False if a causal model's long-term effects lack evidence, and so are left out.
        finding: Whether the logs show a gain, in plain words.
    """

    training_histories: dict[str, TrainingHistory] = Field(alias="courses")
    column_screening: ColumnScreening = Field(ColumnScreening(), alias="column_screening")
    accuracy: Accuracy | None = Field(alias="accuracy")
    evidence: Evidence = Field(Evidence(), alias="evidence")
    uses_advantage: bool = Field(True, alias="uses_advantage")
    slot_weights: list[float] = Field([1], alias="slot_weights")
    calibration: Calibration | None = Field(None, alias="calibration")
    fidelity: ReplayFidelity | None = Field(None, alias="fidelity")
    evaluation: LiftEvaluation = Field(LiftEvaluation(), alias="evaluation")
    finding: str = Field("", alias="finding")
    frontier: list[FrontierPoint] = Field([], alias="frontier")
    bidders: list[BidderEffect] = Field([], alias="bidders")


def review_model(
    dataset: TrainingDataset, model_directory: Path, champion: Artifact | None, training: TrainingResult
) -> ModelReview:
    """Evaluate the model in `model_directory` on `dataset` and against `champion`, and choose its weights.

    Raises:
        InvalidInputError: If the logs cannot support ranking.limit.
    """
    settings = dataset.settings
    review = ModelReview(
        training_histories=training.histories,
        column_screening=dataset.column_screening,
        accuracy=None,
        slot_weights=training.slot_weights.tolist(),
    )
    impressions = dataset.sample_users(SAMPLE_STEPS, (0, settings.value.held_out))
    if not len(impressions):
        return review
    held_out = ScoredPages(
        AdjustedPages.build(impressions, training.adjustment), QScorer.load(model_directory), training.slot_weights
    )
    is_causal = held_out.scorer.causal is not None
    effects = None
    no_effects_reason = ""
    if np.isfinite(held_out.q).all():
        try:
            effects = fit_held_out_effects(held_out, settings)
        except UnsupportedEstimateError as error:
            no_effects_reason = str(error)
        review.evidence = Evidence.from_effects(effects, measure_placebo(held_out, settings))
        review.uses_advantage = not is_causal or review.evidence.supports_future
    if not review.uses_advantage:
        held_out = replace(held_out, scorer=replace(held_out.scorer, uses_advantage=False))
        effects = effects and fit_held_out_effects(held_out, settings)
    review.accuracy = _measure_accuracy(dataset, held_out, champion)
    if not review.accuracy or review.accuracy.non_finite_count:
        return review

    user_steps, traffic = sample_traffic(dataset, SAMPLE_STEPS)
    is_recent = traffic.pages.day_number > traffic.day_number.max() - RECENT_DAYS
    scored_traffic = replace(held_out, adjusted=AdjustedPages.build(traffic, training.adjustment))
    auctions = score_auctions(dataset, scored_traffic, is_recent)
    calibration = calibrate_weights(
        _sample_winners(dataset, held_out.scorer, traffic, is_recent, auctions),
        RecentAuctions(auctions.replay, auctions.get_page_values(traffic.day_number)) if auctions else None,
        effects if is_causal else None,
        settings.ranking,
        (review.evidence.supports_immediate, review.evidence.supports_future) if is_causal else (True, True),
    )
    review.calibration = calibration
    page_rewards, _ = user_steps.pages.compute_realized_returns(settings.gamma)
    mean_reward = max(page_rewards[is_recent[: len(page_rewards)]].mean(), 1e-12)
    review.evaluation = _evaluate_lift(
        dataset, held_out, effects, no_effects_reason, auctions, calibration, mean_reward
    )
    review.finding = describe_finding(review.evidence, review.evaluation, calibration.alpha, is_causal)
    if auctions:
        review.fidelity = auctions.measure_fidelity()
        review.frontier = compute_frontier(auctions.replay, effects, calibration, mean_reward)
        review.bidders = compute_bidder_effects(auctions, held_out.scorer.features, calibration.alpha, calibration.beta)
    return review


def _measure_accuracy(dataset: TrainingDataset, held_out: ScoredPages, champion: Artifact | None) -> Accuracy | None:
    impressions = held_out.adjusted.impressions
    if not held_out.scorer.causal and impressions.pages is not impressions:
        # The other methods take each impression for a step.
        steps = replace(impressions, table=impressions.table.drop_columns("request_id"))
        held_out = ScoredPages(AdjustedPages.build(steps, held_out.adjusted.model), held_out.scorer, np.ones(1))
    champion_pages = None
    if champion:
        champion_pages = replace(
            held_out, scorer=QScorer.load(champion.directory, read_ranking_weights(champion).uses_advantage)
        )
    return measure_accuracy(held_out, champion_pages, dataset.settings)


def _sample_winners(
    dataset: TrainingDataset,
    scorer: QScorer,
    recent: Trajectories,
    is_recent: np.ndarray,
    auctions: ScoredAuctions | None,
) -> WinnerSample | None:
    """Sample the impressions that have a base score, or else the winners among the logged candidates."""
    bid_value = recent.get_column("bid") * read_billed_rates(dataset, recent.table)
    base_score = np.abs(np.where(np.isnan(bid_value), recent.get_column("base_score"), bid_value))
    rows = np.flatnonzero(is_recent[recent.page_index] & ~np.isnan(base_score) & ~find_sentinels(base_score))
    if len(rows):
        rows = rows[:: 1 + len(rows) // MAX_WINNER_COUNT]
        q, immediate = scorer.compute_q(recent.encode(scorer.features, rows), np.arange(len(rows)))
        return WinnerSample(base_score[rows], np.array([immediate, q - immediate]), recent.day_number[rows])
    if not auctions:
        return None
    replay = auctions.replay
    rows = np.flatnonzero(replay.plain.rank)
    days = auctions.get_page_values(recent.day_number)[replay.auctions.auction_index[rows]]
    return WinnerSample(replay.auctions.base_score[rows], replay.q_parts[:, rows], days)


def _evaluate_lift(
    dataset: TrainingDataset,
    held_out: ScoredPages,
    effects: HeldOutEffects | None,
    no_effects_reason: str,
    auctions: ScoredAuctions | None,
    calibration: Calibration,
    mean_reward: float,
) -> LiftEvaluation:
    """Return the estimates that the logs support, and the reason for each of the others."""
    if not auctions:
        reason = "No competing candidates are logged, so no other ranking can be replayed."
        return combine_estimates([], dict.fromkeys((REGRESSION_ESTIMATE, *WEIGHTED_ESTIMATES), reason))
    estimates = []
    unavailable = {}
    if effects:
        q_gains = auctions.replay.compute_q_gains(auctions.replay.run_auctions(calibration.alpha, calibration.beta))
        try:
            estimates += estimate_by_regression(effects, q_gains, mean_reward)
        except UnsupportedEstimateError as error:
            unavailable[REGRESSION_ESTIMATE] = str(error)
    else:
        unavailable[REGRESSION_ESTIMATE] = no_effects_reason
    explored_auctions = None
    if (held_out.adjusted.impressions.get_column("propensity", 1) < 1).any():
        is_mature = find_mature_pages(held_out.pages, dataset.settings.horizon_days)
        explored_auctions = score_auctions(dataset, held_out, is_mature)
    try:
        estimates += estimate_by_weighting(
            explored_auctions, calibration.alpha, calibration.beta, dataset.settings.gamma
        )
    except UnsupportedEstimateError as error:
        unavailable.update(dict.fromkeys(WEIGHTED_ESTIMATES, str(error)))
    return combine_estimates(estimates, unavailable)
