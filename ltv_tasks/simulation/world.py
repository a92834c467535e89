"""The options of the simulated marketplace, and the constants of its users' behaviour."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from ltv_ranker.errors import InvalidInputError

SEGMENTS = ("students", "families", "professionals", "retirees")

# By loyalty level, from 0 to 4.
DAILY_VISIT_PROBABILITIES = np.array([0.08, 0.16, 0.28, 0.44, 0.62])
DAILY_CHURN_PROBABILITIES = np.array([0.06, 0.035, 0.02, 0.01, 0.005])
CONVERSION_RATE_FACTORS = np.array([0.7, 0.85, 1.0, 1.15, 1.3])
LOYALTY_LEVEL_COUNT = len(DAILY_VISIT_PROBABILITIES)
NEW_USER_LOYALTY = 2

MICROSECONDS_PER_DAY = 86_400_000_000
WEEKDAY_EFFECTS = np.array([-0.4, -0.7, -0.6, -0.3, 0.1, 0.9, 1.0])  # Monday first
# The relative number of visits that start in each hour of the day, in UTC.
HOURLY_VISIT_WEIGHTS = np.array([3, 2, 1, 1, 1, 2, 3, 5, 6, 6, 6, 7, 8, 7, 6, 6, 7, 8, 9, 10, 11, 10, 8, 5])

# The options of `World` that `ltv demo` and `ltv trial` use. An impression converts with a probability of about 0.1.
REALISTIC_OPTIONS: Mapping[str, Any] = {
    "hidden_loyalty": 1.5,
    "targeting": 1.0,
    "slots": 3,
    "order_values": True,
    "candidates": 10,
    "impressions_per_visit": 1.4,
    "conversion_rate": 0.17,
    "long_term": 2.0,
}


@dataclass(frozen=True)
class World:
    """The options of a simulated marketplace.

    Attributes:
        users: The number of active users on the first day. New users replace those who churn.
        seed: The seed of the items, the users and all their random draws.
        start: The first day, in UTC.
        population: Another value gives other users and other random draws, with the same items.
        items: The number of items.
        late_items: The share of the items that arrives during the first four weeks.
        embedding: Whether the items have an `embedding` column, so that no text model is needed.
        candidates: The number of candidates in each auction.
        impressions_per_visit: The mean number of pages in a visit. A page has one impression in each slot.
        conversion_rate: The approximate conversion rate of the top slot under the plain auction.
        long_term: The effect of an item's quality on the direction in which loyalty changes. 0 is none, and
            above 1 the best and the worst items determine the direction.
        fatigue: The relative loss of response to the category that ended a user's last visit, from 0 to 1.
        weekly: Sunday's relative excess of visits over the average day, up to 0.6.
        growth: The daily growth rate of the number of new users.
        conversion_delay: The mean delay in days, with conversions in a table of their own. With None, the impressions
            have a `converted` column instead.
        logged_auctions: The share of the auctions whose candidates are logged.
        explore: The share of the default policy's auctions that a random candidate wins.
        hidden_loyalty: The standard deviation of the noise in `user_loyalty`, in loyalty levels. The eCVR and the
            bids depend on the true level.
        targeting: How strongly campaigns reach, and bid more for, either loyal or fading users. 0 is not at all.
        slots: The number of slots on a page. Slot k is seen with probability 1/k.
        order_values: Whether conversions have a value, and some are refunded. The reward is then the net value.

    Raises:
        InvalidInputError: If `slots` is not from 1 to `candidates`, `hidden_loyalty` or `targeting` is negative, or
            `order_values` is set without a `conversion_delay`.
    """

    users: int = 9000
    seed: int = 0
    start: date = date(2025, 1, 6)
    population: int = 0

    items: int = 240
    late_items: float = 0.2
    embedding: bool = True
    candidates: int = 6

    impressions_per_visit: float = 2.0
    conversion_rate: float = 0.1
    long_term: float = 1.0
    fatigue: float = 0.0
    weekly: float = 0.0
    growth: float = 0.0

    conversion_delay: float | None = 0.5
    logged_auctions: float = 0.5
    explore: float = 0.0

    hidden_loyalty: float = 0.0
    targeting: float = 0.0
    slots: int = 1
    order_values: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.slots <= self.candidates:
            raise InvalidInputError(f"slots must be from 1 to candidates ({self.candidates}), not {self.slots}.")
        for name, value in {"hidden_loyalty": self.hidden_loyalty, "targeting": self.targeting}.items():
            if not value >= 0:
                raise InvalidInputError(f"{name} must be at least 0, not {value}.")
        if self.order_values and self.conversion_delay is None:
            raise InvalidInputError("order_values needs the conversions table. Set conversion_delay, which is None.")

    @property
    def top_slot_attention(self) -> float:
        """The probability that, on a full page, the top slot's item is the one that changes the user's state."""
        return float(1 / compute_visibilities(np.arange(1, self.slots + 1)).sum())

    @property
    def continuation_probability(self) -> float:
        """The probability that another page follows within the visit."""
        return 1 - 1 / self.impressions_per_visit

    @property
    def loyalty_change_probability(self) -> float:
        """The probability that a page changes loyalty. Long visits change it about as much as short ones."""
        return min(0.6, 2 / self.impressions_per_visit)

    def compute_visit_probabilities(self, weekday: int) -> np.ndarray:
        """Return the probability of a visit on `weekday`, where Monday is 0, for each loyalty level."""
        return DAILY_VISIT_PROBABILITIES * (1 + self.weekly * WEEKDAY_EFFECTS[weekday])


def compute_visibilities(slots: np.ndarray) -> np.ndarray:
    """Return the probability that a user sees each of `slots`, which count from 1."""
    return 1 / slots


def compute_visit_times(uniform_draws: np.ndarray) -> np.ndarray:
    """Convert `uniform_draws` to the start times of visits, in microseconds since midnight."""
    hourly_cdf = np.append(0, HOURLY_VISIT_WEIGHTS.cumsum()) / HOURLY_VISIT_WEIGHTS.sum()
    return np.interp(uniform_draws, hourly_cdf, np.linspace(0, MICROSECONDS_PER_DAY, 25))
