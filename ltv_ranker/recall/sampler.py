"""Sampling from Beta posteriors, for both the in-memory bandit and the ranker. It depends only on NumPy."""

from dataclasses import dataclass

import numpy as np

from ltv_ranker.errors import InvalidInputError


@dataclass(frozen=True)
class PosteriorSampler:
    """One Beta(`alpha`, `beta`) posterior per item.

    Attributes:
        impressions: Each item's own count of impressions.
        successes: Each item's own count of successes.
        temperature: The share of a draw's distance from the mean that a score keeps.
        optimism: The number of posterior standard deviations added to a score.
        wildcard_share: The probability that a slot is filled without the prior.
    """

    alpha: np.ndarray
    beta: np.ndarray
    impressions: np.ndarray
    successes: np.ndarray
    temperature: float = 1.0
    optimism: float = 0.0
    wildcard_share: float = 0.0

    def draw_rates(self, rng: np.random.Generator, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Draw a rate with `rng` from the posterior of each of `rows`."""
        return rng.beta(self.alpha[rows], self.beta[rows])

    def select_top(self, k: int, rng: np.random.Generator, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the indices into `rows` of the `k` best scores, best first, or all of them if there are fewer.

            score = mean + temperature * (draw - mean) + optimism * standard deviation

        Each slot is, with probability `wildcard_share`, filled by plain Thompson sampling on the items' own
        counts instead. So no prior, however wrong, excludes an item permanently.
        """
        total = self.alpha[rows] + self.beta[rows]
        mean = self.alpha[rows] / total
        deviation = np.sqrt(mean * (1 - mean) / (total + 1))
        scores = mean + self.temperature * (self.draw_rates(rng, rows) - mean) + self.optimism * deviation
        k = min(k, len(scores))
        wildcard_count = rng.binomial(k, self.wildcard_share)
        selected = _select_highest(scores, k - wildcard_count)
        if not wildcard_count:
            return selected
        successes = self.successes[rows]
        rates = rng.beta(1 + successes, 1 + np.maximum(self.impressions[rows] - successes, 0))
        rates[selected] = -1
        return np.concatenate([selected, _select_highest(rates, wildcard_count)])

    def select_listed(
        self, k: int, rng: np.random.Generator, item_count: int, validity_ends: np.ndarray | None, time: np.datetime64
    ) -> np.ndarray:
        """Return the rows of `select_top` among the first `item_count`, without those that have ended by `time`.

        `validity_ends` has each item's time in naive UTC, or NaT. It is None if no item has one.

        Raises:
            InvalidInputError: If every item has ended.
        """
        if validity_ends is None:
            return self.select_top(k, rng, slice(item_count))
        rows = np.flatnonzero(~(validity_ends <= time))
        if not len(rows):
            raise InvalidInputError(
                f"No item can be recalled, since the latest `valid_to` in items is {validity_ends.max().item()} UTC. "
                "Land the current items, and leave `valid_to` empty for those that have no end."
            )
        return rows[self.select_top(k, rng, rows)]


def _select_highest(scores: np.ndarray, k: int) -> np.ndarray:
    indices = np.argpartition(-scores, k - 1)[:k] if k else np.zeros(0, np.intp)
    return indices[np.argsort(-scores[indices])]
