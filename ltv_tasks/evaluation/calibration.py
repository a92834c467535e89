"""Choosing the weights α and β on the logged auctions of recent weeks.

The scale of α depends on the units of the bids, so it is calibrated for every model.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.ranking import RankingSettings
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.evidence import HeldOutEffects
from ltv_tasks.evaluation.replay import AuctionReplay, solve_alpha_for_share

BETA_GRID = (1, 0.6, 0.4, 0.28, 0.2, 0.14, 0.09, 0.05)
BETA_SEARCH_CANDIDATES = 150_000
NEWEST_AUCTION_COUNT = 3000  # enough to detect a shift in bids that the earlier weeks would average out
NEWEST_TOLERANCE_FACTOR = 1.5  # by which the newest auctions may exceed a limit


class Calibration(StoredModel):
    """The calibrated `alpha` and `beta`, and their effect on the recent auctions.

    Attributes:
        limit: What determined α: the budgets, or ranking.value_share. "none" means that the logs have no base score,
            so Q ranks alone.
        share_alpha: The α that ranking.value_share alone would allow at β = 1.
        paper_alpha: The α that the budgets allow at β = 1, if competing candidates are logged.
        value_share: The share of the weighted Q in the winners' mean score.
        payments_given_up: The relative loss in expected payments, if competing candidates are logged.
        bid_value_given_up: The same for bid × rate.
    """

    alpha: float = Field(alias="alpha")
    beta: float = Field(1, alias="beta")
    limit: Literal["revenue_budget", "value_share", "none"] = Field(alias="limit")
    share_alpha: float = Field(alias="share_alpha")
    paper_alpha: float | None = Field(None, alias="paper_alpha")
    value_share: float = Field(alias="value_share")
    payments_given_up: float | None = Field(None, alias="payments_given_up")
    bid_value_given_up: float | None = Field(None, alias="bid_value_given_up")


@dataclass(frozen=True)
class WinnerSample:
    """Recent winners, with their `base_score`, their `day` and [(q_immediate, q_future), winner] in `q_parts`."""

    base_score: np.ndarray
    q_parts: np.ndarray
    day: np.ndarray


@dataclass(frozen=True)
class RecentAuctions:
    """The `replay` of recent auctions, with the `day` of each."""

    replay: AuctionReplay
    day: np.ndarray


def calibrate_weights(
    winners: WinnerSample | None,
    auctions: RecentAuctions | None,
    effects: HeldOutEffects | None,
    settings: RankingSettings,
    has_evidence: tuple[bool, bool],
) -> Calibration:
    """Choose β, and the largest α for which the recent auctions, and their newest days, stay within the limits.

    Args:
        winners: None if the logs have neither bids nor base scores.
        auctions: None if no competing candidates are logged.
        effects: None if the held-out users are too few.
        settings: The limits.
        has_evidence: For the immediate and the future part of Q. One without evidence gets no weight.

    Raises:
        InvalidInputError: If ranking.limit is "revenue_budget" and there are no `auctions`.
    """
    if winners is None:
        return Calibration(alpha=1, limit="none", share_alpha=1, value_share=1)
    if settings.limit == "revenue_budget" and not auctions:
        raise InvalidInputError(
            'ranking.limit = "revenue_budget" needs logged auctions with competing candidates. '
            'Land a candidates table, or set ranking.limit = "auto".'
        )
    is_budgeted = auctions is not None and settings.limit != "value_share"
    beta = 0.0 if has_evidence == (False, True) else 1.0
    if auctions and is_budgeted and effects and all(has_evidence):
        beta = choose_beta(auctions.replay, effects, settings)
    paper_alpha = _solve_for_budgets(auctions, 1, settings) if auctions else None
    if not any(has_evidence):
        alpha = 0.0
    elif auctions and is_budgeted:
        alpha = paper_alpha if beta == 1 and paper_alpha is not None else _solve_for_budgets(auctions, beta, settings)
    else:
        alpha = _solve_for_value_share(winners, beta, settings.value_share)
    weighted_q = alpha * (beta * winners.q_parts[0] + winners.q_parts[1]).mean()
    mean_score = (1 - alpha) * winners.base_score.mean() + weighted_q
    calibration = Calibration(
        alpha=alpha,
        beta=beta,
        limit="revenue_budget" if is_budgeted else "value_share",
        share_alpha=_solve_for_value_share(winners, 1, settings.value_share),
        paper_alpha=paper_alpha,
        value_share=weighted_q / mean_score if mean_score else 0,
    )
    if auctions:
        result = auctions.replay.run_auctions(alpha, beta)
        calibration.payments_given_up = auctions.replay.compute_payment_loss(result)
        calibration.bid_value_given_up = auctions.replay.compute_bid_value_loss(result)
    return calibration


def choose_beta(replay: AuctionReplay, effects: HeldOutEffects, settings: RankingSettings) -> float:
    """Return the β with the highest held-out lift within the budgets, or 1 unless that lift is significantly higher."""
    stride = 1 + len(replay.auctions.q) // BETA_SEARCH_CANDIDATES
    replay = replay.select_auctions(np.arange(len(replay.rank_weights)) % stride == 0)
    if not replay.plain.payments.sum():
        return 1
    q_gains = {}
    for beta in BETA_GRID:
        alpha = replay.solve_alpha_for_budgets(beta, settings.revenue_budget, settings.bid_value_budget)
        q_gains[beta] = replay.compute_q_gains(replay.run_auctions(alpha, beta))
    slopes = effects.reward + effects.future
    best_beta = max(q_gains, key=lambda beta: slopes.values @ q_gains[beta])
    return best_beta if effects.measure_slope(slopes, q_gains[best_beta] - q_gains[1]).is_positive else 1


def _solve_for_value_share(winners: WinnerSample, beta: float, value_share: float) -> float:
    q = beta * winners.q_parts[0] + winners.q_parts[1]
    is_newest = _mask_newest_days(winners.day)
    newest_base_score = NEWEST_TOLERANCE_FACTOR * winners.base_score[is_newest].mean()
    return min(
        solve_alpha_for_share(winners.base_score.mean(), q.mean(), value_share),
        solve_alpha_for_share(newest_base_score, q[is_newest].mean(), value_share),
    )


def _solve_for_budgets(auctions: RecentAuctions, beta: float, settings: RankingSettings) -> float:
    budgets = np.array([settings.revenue_budget, settings.bid_value_budget])
    alpha = auctions.replay.solve_alpha_for_budgets(beta, *budgets)
    newest = auctions.replay.select_auctions(_mask_newest_days(auctions.day))
    if not newest.plain.payments.sum():
        return alpha
    result = newest.run_auctions(alpha, beta)
    losses = np.array([newest.compute_payment_loss(result), newest.compute_bid_value_loss(result)])
    if (losses > NEWEST_TOLERANCE_FACTOR * budgets).any():
        return min(alpha, newest.solve_alpha_for_budgets(beta, *(NEWEST_TOLERANCE_FACTOR * budgets)))
    return alpha


def _mask_newest_days(days: np.ndarray) -> np.ndarray:
    """Mask the entries of the fewest newest `days` that hold NEWEST_AUCTION_COUNT of them."""
    return days >= np.sort(days)[max(0, len(days) - NEWEST_AUCTION_COUNT)]
