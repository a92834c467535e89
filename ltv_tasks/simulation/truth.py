"""The marketplace as a Markov chain, solved for a policy: its steady state, its Q and its expected totals.

The only approximation is that the policy's choices in each state are averaged over a sample of auctions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltv_ranker.auction.auctions import Auctions
from ltv_tasks.simulation.inventory import ItemInventory
from ltv_tasks.simulation.pages import ShownPages
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.random_streams import RandomStream
from ltv_tasks.simulation.states import (
    CHURN_PROBABILITY_BY_STATE,
    LAST_CATEGORY_BY_STATE,
    LAST_CATEGORY_COUNT,
    LOYALTY_BY_STATE,
    NEW_USER_DISTRIBUTION,
    SEGMENT_BY_STATE,
    STATE_COUNT,
    SampledSteps,
)
from ltv_tasks.simulation.world import DAILY_VISIT_PROBABILITIES

DAYS_PER_WEEK = 7
VALUE_TOLERANCE = 1e-12  # relative to the largest value
TOTAL_NAMES = ("impressions", "conversions", "revenue", "reward")


@dataclass(frozen=True)
class StateValues:
    """The expected discounted rewards of a policy on one weekday, by state.

    Attributes:
        within_visit: What follows a page that leaves the user in this state, times the probability that the visit
            continues.
        after_visit: Likewise, times the probability that the visit ends.
        mean_future: What follows the policy's average page that is shown in this state.
    """

    within_visit: np.ndarray
    after_visit: np.ndarray
    mean_future: np.ndarray

    def compute_future_values(self, steps: SampledSteps) -> np.ndarray:
        """Return E[γ^τ Q(s′, a′)] for each of `steps`, if it is the impression that changes the user's state."""
        next_values = self.within_visit[steps.within_visit_states] + self.after_visit[steps.after_visit_states]
        return (steps.change_probabilities * next_values).sum(axis=1)


class MarkovChain:
    """The marketplace under the policy that ranks by (1 − α)·bid·eCVR + α·eCVR, with the world's exploration.

    Args:
        inventory: The items, and their world.
        day_index: The day whose items are the candidates.
        alpha: The policy's α.
        auction_count: The number of sampled auctions in each state.
    """

    def __init__(self, inventory: ItemInventory, day_index: int, alpha: float = 0, auction_count: int = 4000) -> None:
        self._world = inventory.world
        # Candidates do not depend on the last category, so an auction serves all states that differ only in that.
        base_states = np.repeat(np.flatnonzero(LAST_CATEGORY_BY_STATE == 0), auction_count)
        pages, items, ecvrs, prices = _sample_winners(inventory, day_index, alpha, base_states)
        self._totals_per_page = {name: np.zeros(STATE_COUNT) for name in TOTAL_NAMES}
        within_visit_counts = np.zeros((STATE_COUNT, STATE_COUNT))
        after_visit_counts = np.zeros((STATE_COUNT, STATE_COUNT))
        for last_category in range(LAST_CATEGORY_COUNT):
            states = base_states[pages.page_indices] + last_category
            steps = SampledSteps.from_impressions(inventory, states, items, ecvrs)
            conversions = pages.visibilities * steps.conversion_probabilities
            totals = (np.ones(len(states)), conversions, conversions * prices, pages.visibilities * steps.rewards)
            for name, values in zip(TOTAL_NAMES, totals, strict=True):
                self._totals_per_page[name] += np.bincount(states, values, STATE_COUNT) / auction_count
            probabilities = pages.attention_shares[:, None] * steps.change_probabilities
            within_visit_counts += _count_transitions(states, steps.within_visit_states, probabilities)
            after_visit_counts += _count_transitions(states, steps.after_visit_states, probabilities)
        within_visit = within_visit_counts / auction_count
        after_visit = after_visit_counts / auction_count
        # By the state in which a visit starts: the expected pages in each state, and the state after the visit.
        continuation = self._world.continuation_probability
        self._visit_pages = np.linalg.inv(np.eye(STATE_COUNT) - continuation * within_visit)
        self._visit_transitions = self._visit_pages @ after_visit * (1 - continuation)

    @cached_property
    def steady_state(self) -> np.ndarray:
        """The long-run number of users in each state, if one new user arrives each day."""
        daily_transitions = self._compute_daily_transitions(DAILY_VISIT_PROBABILITIES[LOYALTY_BY_STATE])
        return NEW_USER_DISTRIBUTION @ np.linalg.inv(np.eye(STATE_COUNT) - daily_transitions)

    def draw_page_states(self, first_states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw with `rng` the state at a random page, of visits that start in each of `first_states`."""
        page_states = np.empty_like(first_states)
        for state in np.unique(first_states):
            visits = np.flatnonzero(first_states == state)
            page_counts = self._visit_pages[state].clip(0)
            page_states[visits] = rng.choice(STATE_COUNT, len(visits), p=page_counts / page_counts.sum())
        return page_states

    def compute_expected_totals(
        self, user_counts: np.ndarray, daily_new_users: float, days: int
    ) -> dict[str, np.ndarray]:
        """Return the expected totals, by the names in TOTAL_NAMES, on each of the world's first `days` days.

        Args:
            user_counts: The number of users in each state at the start of the first day.
            daily_new_users: The mean number of new users a day, before growth.
            days: The number of days.
        """
        daily_pages = []
        for day_index in range(days):
            visit_probabilities = self._compute_visit_probabilities(self._world.start.weekday() + day_index)
            daily_pages.append((user_counts * visit_probabilities) @ self._visit_pages)
            new_users = NEW_USER_DISTRIBUTION * daily_new_users * (1 + self._world.growth) ** (day_index + 1)
            user_counts = user_counts @ self._compute_daily_transitions(visit_probabilities) + new_users
        return {name: np.array(daily_pages) @ values for name, values in self._totals_per_page.items()}

    def compute_state_values(self, weekday: int, gamma: float, horizon: int) -> StateValues:
        """Return the policy's values on `weekday`.

        `gamma` is the discount for each day, and a gap τ of more than `horizon` days ends the trajectory.
        """
        next_visit_weights = self._compute_next_visit_weights(gamma, horizon)
        # Value iteration over [weekday, state]: the value just before a page, and just after a visit.
        values = np.zeros((DAYS_PER_WEEK, STATE_COUNT))
        after_visit_values = np.zeros((DAYS_PER_WEEK, STATE_COUNT))
        visit_rewards = self._visit_pages @ self._totals_per_page["reward"]
        max_change = np.inf
        while max_change > VALUE_TOLERANCE * values.max():
            after_visit_values = (next_visit_weights * values).sum(axis=1)
            new_values = visit_rewards + after_visit_values @ self._visit_transitions.T
            max_change = np.abs(new_values - values).max()
            values = new_values
        continuation = self._world.continuation_probability
        return StateValues(
            within_visit=continuation * values[weekday],
            after_visit=(1 - continuation) * after_visit_values[weekday],
            mean_future=values[weekday] - self._totals_per_page["reward"],
        )

    def _compute_visit_probabilities(self, weekday: int) -> np.ndarray:
        return self._world.compute_visit_probabilities(weekday % DAYS_PER_WEEK)[LOYALTY_BY_STATE]

    def _compute_daily_transitions(self, visit_probabilities: np.ndarray) -> np.ndarray:
        """Return the transitions from the start of one day to the next. Rows sum to less than 1, since users churn."""
        transitions = np.diag(1 - visit_probabilities) + visit_probabilities[:, None] * self._visit_transitions
        return transitions * (1 - CHURN_PROBABILITY_BY_STATE)

    def _compute_next_visit_weights(self, gamma: float, horizon: int) -> np.ndarray:
        """Return the discounted probability of the next visit, as [weekday of the last, weekday of the next, state]."""
        weights = np.zeros((DAYS_PER_WEEK, DAYS_PER_WEEK, STATE_COUNT))
        for weekday in range(DAYS_PER_WEEK):
            discounted_survival = np.ones(STATE_COUNT)
            for gap_days in range(1, horizon + 1):
                visit_probabilities = self._compute_visit_probabilities(weekday + gap_days)
                discounted_survival = discounted_survival * gamma * (1 - CHURN_PROBABILITY_BY_STATE)
                weights[weekday, (weekday + gap_days) % DAYS_PER_WEEK] += discounted_survival * visit_probabilities
                discounted_survival = discounted_survival * (1 - visit_probabilities)
        return weights


def _sample_winners(
    inventory: ItemInventory, day_index: int, alpha: float, states: np.ndarray
) -> tuple[ShownPages, np.ndarray, np.ndarray, np.ndarray]:
    """Fill one page for each of `states`, and return the pages and their winners' item indices, eCVRs and prices."""
    world = inventory.world
    stream = RandomStream(np.arange(len(states)), world.seed, 1)
    items, bids, ecvrs = inventory.draw_candidates(
        day_index, SEGMENT_BY_STATE[states], LOYALTY_BY_STATE[states], stream
    )
    auctions = Auctions(np.arange(len(items)) // world.candidates, bids * ecvrs, ecvrs, bids, ecvrs)
    policy = create_blended_policy(alpha, explore=world.explore, seed=world.seed, slots=world.slots)
    slots, prices, _ = policy.allocate_slots(auctions)
    pages = ShownPages.from_slots(auctions.auction_index, slots)
    return pages, items[pages.rows], ecvrs[pages.rows], prices[pages.rows]


def _count_transitions(states: np.ndarray, next_states: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Sum `probabilities` into a [state, next state] matrix."""
    flat_indices = (states[:, None] * STATE_COUNT + next_states).ravel()
    return np.bincount(flat_indices, probabilities.ravel(), STATE_COUNT**2).reshape(STATE_COUNT, STATE_COUNT)
