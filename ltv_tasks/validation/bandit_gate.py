"""The checks that a bandit version must pass before it is promoted."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_tasks.registry.validation_results import Check
from ltv_tasks.settings.bandit import BanditSettings

INTERNAL_ERROR_ADVICE = (
    "This is a defect in the bandit, not in your logs. Report it with this version's directory; "
    "the champion keeps serving."
)
BASELINE_DAYS = 3
# Added to the numerator and the denominator of a ratio, so that a few successes cannot fail it by chance.
SMOOTHING_SUCCESSES = 10


def check_posteriors(posteriors: pa.Table, item_ids: pa.Array, counts: pa.Table) -> Iterator[Check]:
    """Yield the checks of `posteriors`, as read back from the artifact that was fitted to `item_ids` and `counts`."""
    alpha = posteriors["alpha"].to_numpy()
    beta = posteriors["beta"].to_numpy()
    impressions = posteriors["impressions"].to_numpy()
    successes = posteriors["successes"].to_numpy()
    is_hot = posteriors["hot"].to_numpy()

    covered_count = pc.sum(pc.is_in(item_ids, posteriors["item_id"].combine_chunks())).as_py()
    yield Check(
        name="one_posterior_an_item",
        description="items without a posterior, and surplus rows",
        observed=(len(item_ids) - covered_count) + (len(posteriors) - covered_count),
        high=0,
        advice=INTERNAL_ERROR_ADVICE,
    )
    is_improper = ~(np.isfinite(alpha + beta) & (alpha > 0) & (beta > 0))
    yield Check(
        name="proper_posteriors",
        description="items whose alpha or beta is not a positive number",
        observed=is_improper.sum(),
        high=0,
        advice=INTERNAL_ERROR_ADVICE,
        sample=posteriors.filter(is_improper).select(["item_id"])[:5].to_pylist(),
    )
    yield Check(
        name="nothing_counted_twice",
        description="impressions in the posteriors, as a share of the logged impressions",
        observed=round(impressions.sum() / pc.sum(counts["impressions"]).as_py(), 9),
        high=1,
        advice=INTERNAL_ERROR_ADVICE,
    )
    # A Beta(1, 1) prior correctly adds up to one success per item, so the smoothing grows with the item count.
    smoothing = SMOOTHING_SUCCESSES + 4 * is_hot.sum()
    predicted_successes = (impressions * alpha / (alpha + beta))[is_hot].sum()
    yield Check(
        name="calibrated",
        description="the ratio of predicted to observed successes of the hot items",
        observed=(predicted_successes + smoothing) / (successes[is_hot].sum() + smoothing),
        low=0.75,
        high=1.33,
        advice=INTERNAL_ERROR_ADVICE,
    )
    yield Check(
        name="recent_success_rate",
        description=f"the ratio of the last 24 hours' successes to those expected from the {BASELINE_DAYS} days before",
        observed=_compute_recent_success_ratio(counts),
        low=1 / 3,
        high=5,
        advice="Look for an error in how clicks or conversions are logged, and land corrected files. "
        f"If the change is real, this check passes again within {BASELINE_DAYS + 1} days.",
    )


def check_evidence(summary: dict[str, Any], champion: dict[str, Any], settings: BanditSettings) -> Iterator[Check]:
    """Yield the checks that a version has not lost most of the champion's counts, given both manifests' summaries."""
    if (champion["success"], summary["success"]) == ("conversion", "click"):
        return  # clicks have only begun to be logged
    # A summary of release 0.1 has neither "days" nor "trials".
    champion_day_count = champion.get("days", 1)
    # A shorter memory drops days on purpose.
    kept_share = min(1, (settings.counted_day_count or champion_day_count) / champion_day_count)
    counts = {"impressions": (summary["trials"], champion.get("trials", champion["impressions"]))}
    if champion["success"] == summary["success"]:
        counts[f"{summary['success']}s"] = (summary["successes"], champion["successes"])
    for name, (count, champion_count) in counts.items():
        yield Check(
            name="evidence_kept",
            description=f"{name} behind the posteriors, where the champion has {champion_count:,}",
            observed=count,
            low=math.floor(settings.min_evidence_share * kept_share * champion_count),
            advice="Days are missing, blocked or not loaded, as after a restore. Land them and run `ltv run`, or "
            "backfill ltv_ingest. If you removed them on purpose, lower bandit.min_evidence_share for one refresh.",
        )


def _compute_recent_success_ratio(counts: pa.Table) -> float:
    """Return the last 24 hours' successes over those expected, or 1 if the baseline has too few successes.

    Without a check of this ratio, an outage of click logging would be learned as drift.
    """
    periods = counts["period"].to_numpy()
    impressions = counts["impressions"].to_numpy()
    successes = counts["successes"].to_numpy()
    age_days = (periods.max() - periods) // np.timedelta64(1, "D")
    is_recent = age_days == 0
    is_baseline = (age_days > 0) & (age_days <= BASELINE_DAYS)
    if successes[is_baseline].sum() < SMOOTHING_SUCCESSES:
        return 1.0
    expected_successes = impressions[is_recent].sum() * successes[is_baseline].sum() / impressions[is_baseline].sum()
    return float((successes[is_recent].sum() + SMOOTHING_SUCCESSES) / (expected_successes + SMOOTHING_SUCCESSES))
