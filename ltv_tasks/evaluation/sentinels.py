"""Finding sentinel bids, such as 4294967295 for an ad that must win. One of them would outweigh all other auctions."""

import numpy as np

MAX_MEDIAN_FACTOR = 10_000  # removes sentinels that are too frequent for the quantile
TAIL_QUANTILE = 0.99
MAX_TAIL_FACTOR = 20


def find_sentinels(base_scores: np.ndarray) -> np.ndarray:
    """Mask the `base_scores`, one for each auction or winner, that are far above the tail of the others."""
    positive_scores = base_scores[base_scores > 0]
    if not len(positive_scores):
        return np.zeros(len(base_scores), bool)
    plausible_scores = positive_scores[positive_scores <= MAX_MEDIAN_FACTOR * np.median(positive_scores)]
    return base_scores > MAX_TAIL_FACTOR * np.quantile(plausible_scores, TAIL_QUANTILE, method="lower")
