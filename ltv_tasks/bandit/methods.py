"""The posteriors of the items' rates under each of the three methods."""

from collections.abc import Iterator
from typing import override

import numpy as np

from ltv_ranker.recall.sampler import PosteriorSampler
from ltv_tasks.bandit.catalog import Catalog
from ltv_tasks.bandit.drift import compute_discounted_counts
from ltv_tasks.bandit.history import CountHistory
from ltv_tasks.bandit.prior import fit_prior
from ltv_tasks.bandit.sharing import SharingRule, WeightBlock

MAX_BLOCK_CELLS = 4_000_000


class ThompsonPosteriors:
    """Beta(1 + successes, 1 + failures) for each item of `catalog`, from its own counts in `history`.

    Attributes:
        counts: [2, item], the impressions and successes in use. The bandit adds new counts to it between two fits.
    """

    def __init__(self, catalog: Catalog, history: CountHistory) -> None:
        self.catalog = catalog
        self.settings = catalog.settings
        self.counts = self._compute_counts(history)

    def find_hot_items(self) -> np.ndarray:
        """Return for each item whether its impressions plus 2 reach the setting `hot_impressions`."""
        return self.counts[0] + 2 >= self.settings.hot_impressions

    def compute_prior_means(self) -> np.ndarray:
        """Return the mean of each item's prior."""
        return np.full(len(self.catalog), 0.5)

    def create_sampler(self) -> PosteriorSampler:
        """Return each item's posterior, given the current `counts`."""
        impressions, successes = self.counts
        alpha, beta = self._compute_independent_posteriors()
        return PosteriorSampler(alpha, beta, impressions, successes)

    def iterate_neighbour_weights(self, rows: np.ndarray) -> Iterator[WeightBlock]:
        """Yield, in blocks, the weights of other items in the priors of the items in `rows`."""
        yield from ()

    def _compute_counts(self, history: CountHistory) -> np.ndarray:
        return history.compute_totals()

    def _compute_independent_posteriors(self) -> tuple[np.ndarray, np.ndarray]:
        impressions, successes = self.counts
        return 1 + successes, 1 + np.maximum(impressions - successes, 0)


class SharingPosteriors(ThompsonPosteriors):
    """A cold item takes the mean of similar hot items. That mean is recomputed each time, and never enters `counts`."""

    @override
    def compute_prior_means(self) -> np.ndarray:
        """Return each item's mean after sharing."""
        return self._create_rule().compute_shared_means()

    @override
    def create_sampler(self) -> PosteriorSampler:
        """Return posteriors that have the shared mean, and the α + β of the item's own counts."""
        impressions, successes = self.counts
        means = self.compute_prior_means()
        strengths = impressions + 2
        return PosteriorSampler(means * strengths, (1 - means) * strengths, impressions, successes)

    @override
    def iterate_neighbour_weights(self, rows: np.ndarray) -> Iterator[WeightBlock]:
        """Yield the weights of the hot items in the means of the cold items among `rows`."""
        rule = self._create_rule()
        return rule.iterate_donor_weights(rows[~rule.is_hot[rows]])

    def _create_rule(self) -> SharingRule:
        alpha, beta = self._compute_independent_posteriors()
        is_hot = self.find_hot_items()
        clusters = self.catalog.compute_merged_clusters(is_hot)
        return SharingRule(alpha, beta, is_hot, clusters, self.catalog.unit_embeddings)


class LearnedPosteriors(ThompsonPosteriors):
    """A prior regressed on the features of `catalog`, updated by counts that are discounted for drift.

    Creating one drops the periods of `history` that are older than the setting `memory_days`.
    """

    def __init__(self, catalog: Catalog, history: CountHistory) -> None:
        super().__init__(catalog, history)
        self.prior = fit_prior(catalog.design, *self.counts)

    @override
    def compute_prior_means(self) -> np.ndarray:
        """Return the regression's prediction for each item."""
        return self.prior.mean

    @override
    def create_sampler(self) -> PosteriorSampler:
        """Return the prior updated by `counts`, with the scoring settings."""
        impressions, successes = self.counts
        alpha, beta = self.prior.compute_posterior(impressions, successes)
        settings = self.settings
        return PosteriorSampler(
            alpha, beta, impressions, successes, settings.temperature, settings.optimism, settings.wildcard_share
        )

    @override
    def iterate_neighbour_weights(self, rows: np.ndarray) -> Iterator[WeightBlock]:
        """Weight each neighbour of `rows` by the covariance of the two prior means, times its counts' reliability."""
        design = self.catalog.design
        impressions = self.counts[0]
        # The intercept is common to all items, so it makes no item a neighbour.
        column_variances = np.append(0, self.prior.block_variances[1:])[design.column_blocks].astype(np.float32)
        reliability = (impressions / (impressions + self.prior.strength)).astype(np.float32)
        all_rows = np.arange(len(self.catalog))
        block_size = max(1, MAX_BLOCK_CELLS // len(all_rows))
        for start in range(0, len(rows), block_size):
            block_rows = rows[start : start + block_size]
            covariance = (design.matrix[block_rows] * column_variances) @ design.matrix.T
            for (_, codes), variance in zip(design.groups, self.prior.group_variances.tolist(), strict=True):
                covariance += (codes[block_rows, None] == codes) * np.float32(variance)
            covariance[np.arange(len(block_rows)), block_rows] = 0
            yield WeightBlock(block_rows, all_rows, np.maximum(covariance, 0) * reliability)

    @override
    def _compute_counts(self, history: CountHistory) -> np.ndarray:
        history.drop_older_than(self.settings.memory_days)
        return compute_discounted_counts(history)


POSTERIORS_BY_METHOD = {"thompson": ThompsonPosteriors, "sharing": SharingPosteriors, "learned": LearnedPosteriors}
