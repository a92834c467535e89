"""The checks that a value model must pass before it is promoted."""

from collections.abc import Iterator

from ltv_tasks.evaluation.accuracy import Accuracy
from ltv_tasks.evaluation.review import ModelReview
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.settings import Settings
from ltv_tasks.value.data.heavy_users import HeavyUser

# The allowance for sampling noise. The gate runs twice a day, so false positives must be rare.
MARGIN_STANDARD_ERRORS = 3
# Relative to the squared error of a constant, or of the champion.
MAX_SQUARED_ERROR_INCREASE = 0.01
# The share of the variance of conversions that a model may explain beyond what eCVR or the champion explains.
MAX_EXPLAINED_VARIANCE_GAIN = 0.4
# The newest steps are compared through the pace of the older ones, which adds an error of its own.
MIN_NEWEST_TOLERANCE = 0.2
MAX_HEAVY_STEP_SHARE = 0.75
MAX_NAMED_USERS = 20
DIVERGENCE_ADVICE = "Training diverged. Lower value.learning_rate in ltv.toml."


def check_value_model(review: ModelReview, settings: Settings) -> Iterator[Check]:
    """Yield the checks of the model that `review` describes, with the calibration tolerance of `settings`."""
    yield Check(
        name="training_converged",
        description="networks whose loss diverged",
        observed=sum(history.diverged for history in review.training_histories.values()),
        high=0,
        advice=DIVERGENCE_ADVICE,
    )
    yield Check(
        name="held_out_users_exist",
        description="held-out users with a step whose whole horizon is known",
        observed=review.accuracy.user_count if review.accuracy else 0,
        low=10,
        advice="The model cannot be evaluated. Land more users or days, or raise value.held_out.",
    )
    if leaks := review.column_screening.leaks:  # it names the columns, and blocks nothing, since none of them is read
        yield Check(
            name="leaking_columns_are_left_out",
            description=f"columns that were left out because they leak the future ({', '.join(leaks)})",
            observed=len(leaks),
            low=0,
            advice=" ".join(review.column_screening.describe_leaks()),
        )
    if review.accuracy:
        yield from _check_accuracy(review.accuracy, settings.value.calibration_tolerance)
    if calibration := review.calibration:
        yield Check(
            name="alpha_is_a_weight",
            description="α",
            observed=calibration.alpha,
            low=0,
            high=1,
            advice="Look for bids, eCVRs or base scores of extreme magnitude in the logs.",
        )
    if review.uses_advantage and (placebo := review.evidence.placebo):
        yield Check(
            name="advantage_passes_placebo",
            description="the reward before a page that goes with one unit of its items' advantage",
            observed=placebo.value,
            low=-placebo.placebo_limit,
            high=placebo.placebo_limit,
            advice='Q credits items with the users that they are shown to. Set value.method = "causal".',
        )
    if review.fidelity and review.calibration and review.calibration.limit == "revenue_budget":
        yield Check(
            name="replay_reproduces_winners",
            description=f"the share of {review.fidelity.auction_count:,} plain auctions whose winners differ at α = 0",
            observed=review.fidelity.mismatch_share,
            high=settings.value.replay_tolerance,
            advice="The replay is not your auction, so its costs would be wrong. Log `eligible` and `reserve` with the "
            'candidates, and check `billing`. If your auction has other rules, set ranking.limit = "value_share".',
        )
    if harm := review.evaluation.harm:
        yield Check(
            name="no_harm_shown",
            description=f"the upper bound of the 95% interval of the lift ({harm.name.lower()})",
            observed=harm.high,
            low=0,
            advice="Held-out users converted less after the items that this model prefers. See its report.",
        )


def check_heavy_users(heavy_users: list[HeavyUser], trained_step_count: int) -> Check:
    """Name the `heavy_users`, and check that the other users' `trained_step_count` steps represent the log."""
    heavy_step_count = sum(user.step_count for user in heavy_users)
    return Check(
        name="heavy_users_are_a_minority",
        description=f"the share of the steps that were left out as those of very heavy users ({len(heavy_users):,})",
        observed=heavy_step_count / (heavy_step_count + trained_step_count),
        high=MAX_HEAVY_STEP_SHARE,
        advice="If the users in the sample are crawlers or placeholders, filter them out with `where` in ltv.toml.",
        sample=[user._asdict() for user in heavy_users[:MAX_NAMED_USERS]],
    )


def _check_accuracy(accuracy: Accuracy, calibration_tolerance: float) -> Iterator[Check]:
    yield Check(
        name="q_is_finite",
        description="values of Q that are not finite",
        observed=accuracy.non_finite_count,
        high=0,
        advice=DIVERGENCE_ADVICE,
    )
    if accuracy.non_finite_count:
        return
    for extreme, q in (("lowest", accuracy.lowest_q), ("highest", accuracy.highest_q)):
        yield Check(
            name=f"{extreme}_q_is_possible",
            description=f"the {extreme} Q, whose upper limit is the return of the highest reward at every step",
            observed=q,
            low=0,
            high=1.05 * accuracy.highest_possible_q,
            advice=DIVERGENCE_ADVICE,
        )
    margin = calibration_tolerance + MARGIN_STANDARD_ERRORS * accuracy.bias.standard_error
    yield Check(
        name="q_is_calibrated",
        description="the ratio of held-out users' realized discounted returns to their Q",
        observed=1 + accuracy.bias.value,
        low=1 - margin,
        high=1 + margin,
        advice="Look for a shift in behaviour or in logging. If older days no longer apply, lower value.buffer_days.",
    )
    if accuracy.newest_bias:
        margin = (
            max(calibration_tolerance, MIN_NEWEST_TOLERANCE)
            + MARGIN_STANDARD_ERRORS * accuracy.newest_bias.standard_error
        )
        yield Check(
            name="newest_q_is_calibrated",
            description="the ratio of the newest steps' returns so far to the share of their Q that is due",
            observed=1 + accuracy.newest_bias.value,
            low=1 - margin,
            high=1 + margin,
            advice='Look for a shift in behaviour or logging in the newest days. The method "paper" overstates Q.',
        )
    error_differences = {"a_constant": accuracy.versus_constant, "the_champion": accuracy.versus_champion}
    for baseline, difference in error_differences.items():
        if difference:
            yield Check(
                name=f"no_worse_than_{baseline}",
                description=f"the squared error on held-out returns, relative to that of {baseline.replace('_', ' ')}",
                observed=1 + difference.value,
                high=1 + MAX_SQUARED_ERROR_INCREASE + MARGIN_STANDARD_ERRORS * difference.standard_error,
                advice="Look for shuffled labels or broken features in the newest days, and at changes under [value].",
            )
    if accuracy.baseline_explained_variance is not None:
        yield Check(
            name="no_feature_leaks_the_outcome",
            description="the share of the variance of conversions that the model explains",
            observed=accuracy.explained_variance,
            high=accuracy.baseline_explained_variance + MAX_EXPLAINED_VARIANCE_GAIN,
            advice="A feature is known only after the impression. List it under `ignore` for its table in ltv.toml.",
        )
