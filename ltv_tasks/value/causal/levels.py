"""Correcting a level that is measured on an auction's winners alone, for their selection and for their eCVRs' noise."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ltv_ranker.value.effects import EffectInputs
from ltv_tasks.statistics.ridge import residualize
from ltv_tasks.statistics.splines import choose_knots, expand_linear_spline
from ltv_tasks.value.causal.regression import EffectRegression, Observations

SELECTION_KNOT_COUNT = 5
MIN_SELECTION_AUCTIONS = 200
MIN_RELIABILITY = 0.25  # of the level; dividing by a lower one would amplify the errors of the offsets


@dataclass(frozen=True)
class SelectionBias:
    """How much higher the level is among an auction's winners than among all its candidates (the winner's curse).

    An item with a low bid and a low offset wins only when its eCVR happens to be high. Uncorrected, its viewers would
    look more valuable than they are. The bias is piecewise linear in the winners' strength, log bid + offset.
    """

    knots: np.ndarray
    values: np.ndarray

    @classmethod
    def fit(cls, strength: np.ndarray, excess_level: np.ndarray) -> SelectionBias:
        """Fit the `excess_level` of the winners of logged auctions to their `strength`. With too few, the bias is 0."""
        is_known = np.isfinite(strength + excess_level)
        if is_known.sum() < MIN_SELECTION_AUCTIONS:
            return cls(np.zeros(1), np.zeros(1))
        knots = choose_knots(strength[is_known], SELECTION_KNOT_COUNT)
        design = expand_linear_spline(strength[is_known], knots)
        return cls(knots, np.linalg.lstsq(design, excess_level[is_known])[0])

    def compute(self, strength: np.ndarray) -> np.ndarray:
        """Return the bias at each `strength`, which is 0 where that is NaN."""
        return np.where(np.isnan(strength), 0, np.interp(strength, self.knots, self.values))


def fit_audience_shifts(
    regression: EffectRegression, inputs: EffectInputs, level: np.ndarray, controls: np.ndarray, noise_variance: float
) -> np.ndarray:
    """Return, for each catalog row, what showing it adds to the estimate of a page's level.

    An eCVR measures the user with noise. Of two users with the same measured level, the one who gets an item that is
    aimed at loyal users is probably the more loyal, so adjusting for that level would leave the item some credit for
    its audience. The item is a second measurement, and Bayes' rule for normal errors combines the two:

        level + audience(a) · noise variance / variance of the true level

    Given this sum, the item says nothing more about the true level (regression calibration, Carroll et al., 2006).

    Args:
        regression: The regression on the catalog.
        inputs: The impressions, whose states are the pages.
        level: The measured level of each page, or NaN.
        controls: [page, column], given which the audiences and the variance are measured.
        noise_variance: Of one impression's log eCVR. A page's level and its shift are means over its impressions.
    """
    row_count = len(inputs.item_rows)
    page_items = sparse.csr_array((np.ones(row_count), (inputs.state_rows, np.arange(row_count))))
    weight = np.isfinite(level).astype(float)
    level = np.nan_to_num(level)
    observations = Observations(page_items, np.arange(len(level)), level, weight, np.zeros((len(level), 0)), controls)
    audience = regression.fit_effect(inputs, observations, has_interactions=False).effect.main
    residuals = residualize(level - page_items @ audience[inputs.item_rows], controls, weight)
    total_variance = np.average(residuals**2, weights=weight)
    error_variance = np.average(noise_variance / page_items.sum(1), weights=weight)
    true_variance = max(total_variance - error_variance, MIN_RELIABILITY * total_variance)
    return (audience - audience[inputs.item_rows].mean()) * noise_variance / true_variance
