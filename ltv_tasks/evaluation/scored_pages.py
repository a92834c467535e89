"""Logged pages, with a model's predictions and what followed them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltv_ranker.value.causal import Baseline
from ltv_ranker.value.scorer import STATE_INPUT_NAMES, QScorer
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.data.trajectories import Trajectories


@dataclass(frozen=True)
class ScoredPages:
    """The `adjusted` pages, valued by `scorer`. A page's Q is V plus its items' terms, weighted by `slot_weights`."""

    adjusted: AdjustedPages
    scorer: QScorer
    slot_weights: np.ndarray

    @property
    def pages(self) -> Trajectories:
        """The trajectories with one step a page."""
        return self.adjusted.impressions.pages

    @cached_property
    def baseline(self) -> Baseline:
        """V of each page's state."""
        starts = self.adjusted.impressions.page_starts
        return self.scorer.compute_baseline(
            {name: self._encoded[name][starts] for name in STATE_INPUT_NAMES}, self.adjusted.level
        )

    @cached_property
    def immediate(self) -> np.ndarray:
        """The expected reward of each page itself."""
        return self.sum_by_page(self._item_q[1])

    @cached_property
    def advantage(self) -> np.ndarray:
        """What each page's items add to the baseline's future reward."""
        q, immediate = self._item_q
        advantage = self.sum_by_page(q - immediate - self.baseline.future[self.adjusted.impressions.page_index])
        return advantage if self.scorer.uses_advantage else np.zeros(len(advantage))

    @property
    def q(self) -> np.ndarray:
        """The Q of each page."""
        return self.immediate + self.baseline.future + self.advantage

    def sum_by_page(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, one for each impression, over each page, weighted by slot."""
        impressions = self.adjusted.impressions
        return np.bincount(impressions.page_index, values * self.slot_weights.take(impressions.slot_index, mode="clip"))

    @cached_property
    def _encoded(self) -> dict[str, np.ndarray]:
        return self.adjusted.impressions.encode(self.scorer.features)

    @cached_property
    def _item_q(self) -> np.ndarray:
        level_bias = self.adjusted.mean_residual - self.adjusted.level
        return self.scorer.compute_q(self._encoded, self.adjusted.impressions.page_index, level_bias)


def find_mature_pages(pages: Trajectories, horizon_days: int) -> np.ndarray:
    """Mask the `pages` in value.groups after which all `horizon_days` are known."""
    has_known_horizon = pages.get_column("return_days_known", 0) == horizon_days
    return has_known_horizon & (pages.known_delay_count > 0) & pages.get_column("in_groups", False)
