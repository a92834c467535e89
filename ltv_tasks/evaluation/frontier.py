"""The gain and the cost of a range of α values, at the chosen β and at the paper's β = 1."""

from contextlib import suppress

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.calibration import Calibration
from ltv_tasks.evaluation.evidence import HeldOutEffects
from ltv_tasks.evaluation.lift import LiftEstimate, estimate_by_regression
from ltv_tasks.evaluation.replay import AuctionReplay
from ltv_tasks.statistics.estimates import UnsupportedEstimateError

# The points' odds α / (1 − α), as multiples of those that the budgets allow.
ODDS_FACTORS = (0, 0.25, 0.5, 1.5, 2.25)


class FrontierPoint(StoredModel):
    """The effects of one `alpha` and `beta`, as fractions of the plain auction's totals.

    Attributes:
        label: "chosen" for the calibrated weights, "paper" for β = 1 within the budgets, "value share" for
            ranking.value_share, else empty.
        claimed_lift: The lift according to the model's own Q, which is biased upwards.
        lift: The regression estimate from held-out users' outcomes, if the logs support it.
    """

    alpha: float = Field(alias="alpha")
    beta: float = Field(1, alias="beta")
    label: str = Field("", alias="label")
    payments_given_up: float = Field(alias="payments_given_up")
    bid_value_given_up: float = Field(alias="bid_value_given_up")
    auctions_changed: float = Field(alias="auctions_changed")
    claimed_lift: float = Field(alias="claimed_lift")
    lift: LiftEstimate | None = Field(alias="lift")


def compute_frontier(
    replay: AuctionReplay, effects: HeldOutEffects | None, calibration: Calibration, mean_reward: float
) -> list[FrontierPoint]:
    """Compute costs by `replay` and lifts by `effects`, around `calibration`, in ascending order of β and then α."""
    assert calibration.paper_alpha is not None
    centers = {1.0: calibration.paper_alpha, calibration.beta: calibration.alpha or calibration.paper_alpha}
    labels = {
        (beta, factor * alpha / (1 - alpha + factor * alpha)): ""
        for beta, alpha in centers.items()
        for factor in ODDS_FACTORS
    }
    labels[1.0, calibration.share_alpha] = "value share"
    labels[1.0, calibration.paper_alpha] = "paper"
    labels[calibration.beta, calibration.alpha] = "chosen"
    points = []
    for (beta, alpha), label in sorted(labels.items()):
        result = replay.run_auctions(alpha, beta)
        q_gains = replay.compute_q_gains(result)
        lift = None
        with suppress(UnsupportedEstimateError):
            lift = estimate_by_regression(effects, q_gains, mean_reward)[0] if effects else None
        points.append(
            FrontierPoint(
                alpha=alpha,
                beta=beta,
                label=label,
                payments_given_up=replay.compute_payment_loss(result),
                bid_value_given_up=replay.compute_bid_value_loss(result),
                auctions_changed=replay.compute_changed_share(result),
                claimed_lift=q_gains.sum() / mean_reward,
                lift=lift,
            )
        )
    return points
