"""Learning how a slot scales the success rate, and converting trials in any slot to trials in the top slot.

    successes of item i in slot s ~ Poisson(trials × rate_i × weight_s)

Each item's rate is profiled out, so only items that were shown in several slots determine the weights. An item that
is always ranked first therefore does not make the first slot look better.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.optimize import minimize

UNKNOWN_SLOT = 0  # stands for null, as in the days before slots were logged
# The prior variance of the difference between the log weights of adjacent slots.
LOG_WEIGHT_STEP_VARIANCE = 1.0
MAX_LOG_WEIGHT = 20


def fit_slot_weights(counts: pa.Table) -> dict[int, float]:
    """Return the weight of each slot in `counts`, which has the columns item_id, slot, impressions and successes.

    The top slot has the weight 1. A null slot has a weight of its own, under the key UNKNOWN_SLOT.
    """
    slots, slot_indices = np.unique(_get_slots(counts), return_inverse=True)
    if len(slots) == 1:
        return {int(slots[0]): 1.0}
    cells, cell_indices = np.unique(_encode_item_ids(counts) * len(slots) + slot_indices, return_inverse=True)
    log_weights = _fit_log_weights(
        item_indices=cells // len(slots),
        slot_indices=cells % len(slots),
        trials=np.bincount(cell_indices, counts["impressions"].to_numpy()),
        successes=np.bincount(cell_indices, counts["successes"].to_numpy()),
    )
    top_log_weight = log_weights[slots != UNKNOWN_SLOT][0]
    return dict(zip(slots.tolist(), np.exp(log_weights - top_log_weight).tolist(), strict=True))


def convert_to_top_slot(counts: pa.Table, weights: dict[int, float]) -> pa.Table:
    """Sum `counts` over the slots, with each trial multiplied by its slot's entry in `weights`, sorted by slot.

    Returns:
        The columns item_id, period, impressions and successes, with one row for each item and period.
    """
    if len(weights) == 1:
        return counts.drop_columns("slot")
    row_weights = np.array(list(weights.values()))[np.searchsorted(list(weights), _get_slots(counts))]
    weighted_counts = counts.append_column("trials", pa.array(counts["impressions"].to_numpy() * row_weights))
    # One thread keeps the order of the rows, and of the floating-point additions.
    groups = weighted_counts.group_by(["item_id", "period"], use_threads=False)
    totals = groups.aggregate([("trials", "sum"), ("successes", "sum")])
    successes = totals["successes_sum"].to_numpy()
    failures = _redistribute_negative_failures(_encode_item_ids(totals), totals["trials_sum"].to_numpy() - successes)
    return pa.table(
        {
            "item_id": totals["item_id"],
            "period": totals["period"],
            "impressions": successes + failures,
            "successes": successes,
        }
    )


def _get_slots(counts: pa.Table) -> np.ndarray:
    return counts["slot"].fill_null(UNKNOWN_SLOT).to_numpy()


def _encode_item_ids(counts: pa.Table) -> np.ndarray:
    return pc.index_in(counts["item_id"], pc.unique(counts["item_id"])).to_numpy().astype(np.int64)


def _fit_log_weights(
    item_indices: np.ndarray, slot_indices: np.ndarray, trials: np.ndarray, successes: np.ndarray
) -> np.ndarray:
    """Return the slots' most probable log weights, up to a constant. Each argument has one value per item and slot."""
    item_successes = np.bincount(item_indices, successes)
    slot_successes = np.bincount(slot_indices, successes)
    # The optimizer's parameters are the log weights times this scale, which makes their curvatures similar.
    scale = np.sqrt(slot_successes + 1)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights = parameters / scale
        weighted_trials = trials * np.exp(log_weights)[slot_indices]
        item_trials = np.bincount(item_indices, weighted_trials)
        expected_successes = np.bincount(slot_indices, weighted_trials * (item_successes / item_trials)[item_indices])
        steps = np.diff(log_weights)
        loss = item_successes @ np.log(item_trials) - slot_successes @ log_weights
        penalty = steps @ steps / (2 * LOG_WEIGHT_STEP_VARIANCE)
        penalty_gradient = -np.diff(steps, prepend=0, append=0) / LOG_WEIGHT_STEP_VARIANCE
        return loss + penalty, (expected_successes - slot_successes + penalty_gradient) / scale

    bounds = np.outer(scale, [-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT])
    # The loss has a large constant term, so only the gradient can signal convergence.
    result = minimize(compute_loss_and_gradient, np.zeros(len(scale)), jac=True, bounds=bounds, options={"ftol": 0})
    return result.x / scale


def _redistribute_negative_failures(item_indices: np.ndarray, failures: np.ndarray) -> np.ndarray:
    """Return `failures` without negative values, and with each item's total unchanged unless that is negative.

    A success in a low slot can exceed its period's weighted trials. Clipping alone would bias the item's rate downward.
    """
    clipped_failures = np.maximum(failures, 0)
    totals = np.maximum(np.bincount(item_indices, failures), 0)
    factors = totals / np.maximum(np.bincount(item_indices, clipped_failures), np.finfo(float).tiny)
    return clipped_failures * factors[item_indices]
