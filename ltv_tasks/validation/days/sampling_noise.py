"""The allowance for sampling noise in the comparisons of a day with its baseline."""

import math

# Noise alone exceeds this margin, in one direction, once in 300,000 times.
MARGIN_STANDARD_ERRORS = 4.5


def compute_min_count(mean: float, dispersion: float = 1) -> float:
    """Return the lowest plausible count, given its `mean` and a variance of `dispersion` times that of a Poisson.

    The square root of such a count has the standard deviation √dispersion / 2.
    """
    return max(0.0, math.sqrt(mean) - MARGIN_STANDARD_ERRORS * math.sqrt(dispersion) / 2) ** 2


def compute_max_count(mean: float, dispersion: float = 1) -> float:
    """Return the highest plausible count, given its `mean` and a variance of `dispersion` times that of a Poisson."""
    return (math.sqrt(mean + 1) + MARGIN_STANDARD_ERRORS * math.sqrt(dispersion) / 2) ** 2
