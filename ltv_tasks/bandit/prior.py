"""Learning each item's Beta prior from the counts of all items (empirical Bayes).

    rate_i ~ Beta(mean m_i, strength k),   logit m_i = x_i . w + the effects of the item's groups

The regression is driven by (posterior mean - m_i), and k by its square. A posterior mean is unbiased however
impressions were allocated, whereas the raw rate of an item that the bandit stopped showing is too low.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ltv_tasks.bandit.design import DesignMatrix
from ltv_tasks.bandit.regression import GroupEffectTerm, SlopeTerm

ITERATION_COUNT = 12
ITERATIONS_PER_GRAM_UPDATE = 3
INITIAL_LOGIT_VARIANCE = 0.1
INITIAL_VARIANCE_WEIGHT = 2.0  # in the estimate, the initial variance counts as this many items
MIN_LOGIT_VARIANCE = 0.01  # however well the features predict, an item's own counts can override them


@dataclass(frozen=True)
class Prior:
    """Each item's prior, and the learned variances.

    Attributes:
        mean: Each item's prior mean.
        mean_variance: The variance of each estimate in `mean`.
        strength: α + β, the same for all items.
        logit_variance: The variance of the rates' logits around their prior means.
        block_variances: The variance of the slopes in each of the design's `blocks`.
        group_variances: The variance of the effects in each of the design's `groups`.
    """

    mean: np.ndarray
    mean_variance: np.ndarray
    strength: float
    logit_variance: float
    block_variances: np.ndarray
    group_variances: np.ndarray

    def compute_posterior(self, impressions: np.ndarray, successes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return α and β after the conjugate update by `impressions` and `successes`.

        The posterior is widened by `mean_variance`, times the square of the weight that the prior mean has in it.
        """
        strength = self.strength + impressions
        mean = (self.mean * self.strength + successes) / strength
        added_relative_variance = (self.strength / strength) ** 2 * self.mean_variance / (mean * (1 - mean))
        widened_strength = np.maximum(1 / (1 / (strength + 1) + added_relative_variance) - 1, 1)
        return mean * widened_strength, (1 - mean) * widened_strength


def fit_prior(design: DesignMatrix, impressions: np.ndarray, successes: np.ndarray) -> Prior:
    """Fit the prior of the items in `design` to their `impressions` and `successes`.

    The method is Fisher scoring, term by term, from fixed initial values, so the result depends on the counts alone.
    """
    shown_rows = np.flatnonzero(impressions > 0)
    shown_impressions = impressions[shown_rows]
    observed_rates = successes[shown_rows] / shown_impressions
    base_rate = (successes.sum() + 0.5) / (impressions.sum() + 1)
    slope_term = SlopeTerm(design, shown_rows)
    group_terms = [GroupEffectTerm(codes, shown_rows) for _, codes in design.groups]
    terms: list[SlopeTerm | GroupEffectTerm] = [slope_term, *group_terms]
    logits = np.full(len(shown_rows), logit(base_rate))
    logit_variance = INITIAL_LOGIT_VARIANCE
    mean = expit(logits)

    for iteration in range(ITERATION_COUNT):
        strength = _compute_strength(base_rate, logit_variance)
        reliability = shown_impressions / (shown_impressions + strength)
        information = reliability * (strength + 1) * mean * (1 - mean)
        # A rate far above a small mean would make the linearized step overshoot.
        bound = 1 + 4 / np.sqrt(information + 1e-300)
        residual = np.clip((observed_rates - mean) / (mean * (1 - mean)), -bound, bound)
        logits += residual
        if iteration % ITERATIONS_PER_GRAM_UPDATE == 0:
            slope_term.update_gram_matrix(information)
        degrees_of_freedom = sum(term.apply_newton_step(residual, information) for term in terms)
        logits -= residual
        mean = _convert_to_rates(logits)

        # The effective number of items that measure the variance, less those that the regression has used.
        used_item_count = degrees_of_freedom * (reliability @ reliability) / max(reliability.sum(), 1e-9)
        effective_item_count = max(reliability.sum() - used_item_count, 0)
        squared_deviations = (reliability * (observed_rates - mean)) ** 2 / (mean * (1 - mean))
        sum_of_squares = squared_deviations.sum() * (strength + 1) * logit_variance
        sum_of_squares += INITIAL_VARIANCE_WEIGHT * INITIAL_LOGIT_VARIANCE
        logit_variance = max(sum_of_squares / (effective_item_count + INITIAL_VARIANCE_WEIGHT), MIN_LOGIT_VARIANCE)

    term_logits, term_variances = zip(*(term.predict_logits() for term in terms), strict=True)
    mean = _convert_to_rates(logit(base_rate) + sum(term_logits))
    return Prior(
        mean=mean,
        mean_variance=(mean * (1 - mean)) ** 2 * sum(term_variances),
        strength=_compute_strength(base_rate, logit_variance),
        logit_variance=logit_variance,
        block_variances=slope_term.variances,
        group_variances=np.array([term.variance for term in group_terms]),
    )


def _convert_to_rates(logits: np.ndarray) -> np.ndarray:
    return expit(np.clip(logits, -20, 12))


def _compute_strength(base_rate: float, logit_variance: float) -> float:
    """Return the α + β at which the logit of a rate near `base_rate` has the variance `logit_variance`."""
    return max(1 / (logit_variance * base_rate * (1 - base_rate)) - 1, 1.0)
