"""How much of what a model predicts came true, by regression on held-out pages.

A page's realized reward, and its discounted later rewards, are each regressed on the page's predicted immediate reward
and advantage, and on the controls that training adjusts for. The slopes then value any change of winners. A model
whose Q is noise, or reflects only the users that an item is aimed at, gets slopes of zero at any scale of Q.
"""

from dataclasses import dataclass

import numpy as np

from ltv_tasks.statistics.clustered import ClusteredRatio
from ltv_tasks.statistics.estimates import Estimate

MIN_RESIDUAL_SHARE = 1e-8  # of a prediction's sum of squares; with less, the controls determine it


@dataclass(frozen=True)
class AdjustedSlopes:
    """The slopes of one outcome on the predictions, given the controls.

    Attributes:
        values: [prediction]
        influence: [page, prediction], whose mean is the error of `values` to first order.
        is_identified: Whether each prediction varies beyond the controls. If not, its slope is 0.
        gram: [prediction, prediction], the sums of products of the predictions' residuals after the controls.
    """

    values: np.ndarray
    influence: np.ndarray
    is_identified: np.ndarray
    gram: np.ndarray

    def __add__(self, other: AdjustedSlopes) -> AdjustedSlopes:
        return AdjustedSlopes(
            self.values + other.values, self.influence + other.influence, self.is_identified, self.gram
        )

    def compute_joint_change(self, index: int) -> np.ndarray:
        """Return the change in each prediction that goes with one unit of the prediction `index`.

        The outcome's change along it is its slope on that prediction alone, which is precise even if the predictions
        are nearly collinear.
        """
        return self.gram[index] / (self.gram[index, index] or 1)

    def estimate_change(self, prediction_changes: np.ndarray) -> Estimate:
        """Estimate the change in the outcome that goes with `prediction_changes`."""
        return Estimate(float(self.values @ prediction_changes), self.influence @ prediction_changes)


def fit_slopes(predictions: np.ndarray, controls: np.ndarray, outcomes: list[np.ndarray]) -> list[AdjustedSlopes]:
    """Regress each of `outcomes` on `predictions` and `controls`, which are both [page, column]."""
    controls = controls.astype(float)
    columns = np.column_stack([predictions, *outcomes])
    inverse_gram = np.linalg.pinv(controls.T @ controls, rcond=1e-10, hermitian=True)
    projection = controls @ inverse_gram
    residuals = columns - projection @ (controls.T @ columns)
    regressors, outcome_residuals = np.split(residuals, [predictions.shape[1]], axis=1)
    is_identified = (regressors**2).sum(0) > MIN_RESIDUAL_SHARE * (predictions**2).sum(0)
    regressors = regressors * is_identified
    gram = regressors.T @ regressors
    sensitivity = regressors @ np.linalg.pinv(gram, rcond=1e-14, hermitian=True)
    leverage = (projection * controls).sum(1) + (sensitivity * regressors).sum(1)
    fits = []
    for outcome in outcome_residuals.T:
        slopes = outcome @ sensitivity
        # Dividing by 1 − leverage (HC3) corrects the shrinkage of residuals, which narrows intervals in small samples.
        errors = (outcome - regressors @ slopes) / np.maximum(1 - leverage, 0.1)
        fits.append(AdjustedSlopes(slopes, len(errors) * sensitivity * errors[:, None], is_identified, gram))
    return fits


def compute_item_variance(influence: np.ndarray, items: np.ndarray) -> float:
    """Compute the variance that clustering by `items` adds to the mean of `influence`.

    The slopes are fitted on the items that win now, and applied to others. If items deviate from the regression by
    more than sampling error, that extrapolation is uncertain at any number of users.
    """
    by_item = ClusteredRatio.from_observations(influence, np.ones(len(influence)), items)
    # The expectation of an influence is 0, so the sums of squares are not centered.
    return max(by_item.sum_yy - float(influence @ influence), 0) / by_item.sum_x**2
