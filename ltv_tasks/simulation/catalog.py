"""A shop with known click rates, on which bandits are compared.

Its rates do not follow the learned prior's model: the text acts through a few Gaussian kernels in the embedding
space, the effect of price is quadratic, an item's own appeal is heavy-tailed, and traffic has a daily cycle.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy.special import expit

if TYPE_CHECKING:
    from ltv_tasks.bandit.policy import Bandit

START_TIME = datetime(2025, 3, 1, tzinfo=UTC)
MEAN_LOGIT = -3.7  # a click rate of 2.4%
LOGIT_STANDARD_DEVIATION = 0.5  # most items are then between 1% and 6%
DAILY_LOGIT_AMPLITUDE = 0.15
STYLE_DIMENSIONS = 6
KERNEL_COUNT = 8


@dataclass(frozen=True)
class SimulatedShop:
    """The options of a simulated shop.

    Attributes:
        size: The number of items.
        explained_variance: The share of the variance of appeal that the features explain.
        turnover_hours: The time in which the appeals drift into independent ones. With None, they are constant.
        embedding_width: The number of dimensions of an embedding.
        seed: The seed of the items and of the clicks.
    """

    size: int = 2000
    explained_variance: float = 0.6
    turnover_hours: float | None = None
    embedding_width: int = 48
    seed: int = 0

    def create_items(self) -> tuple[pa.Table, np.ndarray]:
        """Return the items, and two independent appeals of each as [2, item]."""
        rng = np.random.default_rng([self.seed, 1])
        size = self.size
        category_count = max(8, round(size**0.5 / 2))
        seller_count = max(10, size // 25)
        categories = _draw_zipf_codes(rng, category_count, size)
        sellers = _draw_zipf_codes(rng, seller_count, size)
        category_styles = rng.normal(size=(category_count, STYLE_DIMENSIONS))
        styles = category_styles[categories] + rng.normal(size=(size, STYLE_DIMENSIONS))
        embeddings = rng.standard_normal((size, self.embedding_width), np.float32)
        style_axes = rng.standard_normal((STYLE_DIMENSIONS, self.embedding_width), np.float32)
        embeddings += styles.astype(np.float32) @ style_axes
        markups = rng.normal(size=size)
        stars = 5 - rng.gamma(2, 0.35, size).clip(0, 4)

        def draw_appeals() -> np.ndarray:
            style_effects = sum(
                rng.normal() * np.exp(-((styles - styles[centre]) ** 2).sum(axis=1) / 16)
                for centre in rng.integers(size, size=KERNEL_COUNT)
            )
            weighted_effects = (
                (1, style_effects),
                (0.6, rng.normal(size=category_count)[categories]),
                (0.5, rng.normal(size=seller_count)[sellers]),
                (0.3, -(markups**2)),
                (0.3, stars),
            )
            explained = _standardize_values(
                sum(weight * _standardize_values(effects) for weight, effects in weighted_effects)
            )
            residual = _standardize_values(rng.standard_t(8, size))
            return self.explained_variance**0.5 * explained + (1 - self.explained_variance) ** 0.5 * residual

        columns = {
            "item_id": pa.array(f"sku-{index:07}" for index in range(size)),
            "department": pa.array(categories // 4).cast(pa.string()),
            "shelf": pa.array(categories).cast(pa.string()),
            "seller": pa.array(sellers).cast(pa.string()),
            "price": np.exp(rng.uniform(1.5, 5, category_count)[categories] + 0.5 * markups).round(2),
            "stars": pa.array(stars.round(1), mask=rng.random(size) < 0.2),
            "embedding": pa.FixedSizeListArray.from_arrays(embeddings.ravel(), self.embedding_width),
        }
        return pa.table(columns), np.array([draw_appeals(), draw_appeals()])

    def compute_rates(self, appeals: np.ndarray, hour: int) -> np.ndarray:
        """Return the click rates of the items with these `appeals`, [2, item], `hour` hours after the start."""
        angle = np.pi / 2 * hour / self.turnover_hours if self.turnover_hours else 0
        appeal = np.cos(angle) * appeals[0] + np.sin(angle) * appeals[1]
        daily_cycle = DAILY_LOGIT_AMPLITUDE * np.sin(2 * np.pi * hour / 24)
        return expit(MEAN_LOGIT + LOGIT_STANDARD_DEVIATION * appeal + daily_cycle)

    def run_bandit(
        self, bandit: Bandit, hours: int, slot_count: int = 40, hourly_impressions: int = 2000
    ) -> np.ndarray:
        """Let `bandit` fill `slot_count` slots in each of `hours` hours, and return each hour's expected clicks.

        Earlier slots get more of the `hourly_impressions`.
        """
        _, appeals = self.create_items()
        rng = np.random.default_rng([self.seed, 2])
        slot_weights = 1 / np.sqrt(np.arange(slot_count) + 3)
        expected_clicks = np.zeros(hours)
        for hour in range(hours):
            item_ids = bandit.top(slot_count)
            impressions = rng.multinomial(hourly_impressions, slot_weights / slot_weights.sum())
            rates = self.compute_rates(appeals[:, bandit.catalog.find_rows(pa.array(item_ids))], hour)
            bandit.update(item_ids, impressions, rng.binomial(impressions, rates), START_TIME + timedelta(hours=hour))
            expected_clicks[hour] = impressions @ rates
        return expected_clicks


def _draw_zipf_codes(rng: np.random.Generator, code_count: int, size: int) -> np.ndarray:
    weights = 1 / (np.arange(code_count) + 4)
    return rng.choice(code_count, size, p=weights / weights.sum())


def _standardize_values(values: np.ndarray | float) -> np.ndarray:
    return np.asarray((values - np.mean(values)) / np.std(values))
