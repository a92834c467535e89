"""A marketplace in which what users are shown changes whether and when they return, simulated one day at a time."""

import copy
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import ndtri

from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.simulation.day import SimulatedDay
from ltv_tasks.simulation.inventory import ItemInventory
from ltv_tasks.simulation.landing import LandingWriter
from ltv_tasks.simulation.pages import ShownPages
from ltv_tasks.simulation.policies import Policy, create_blended_policy
from ltv_tasks.simulation.random_streams import RandomStream, Substream
from ltv_tasks.simulation.responses import draw_responses
from ltv_tasks.simulation.states import (
    CHURN_PROBABILITY_BY_STATE,
    LOYALTY_BY_STATE,
    NEW_USER_DISTRIBUTION,
    SEGMENT_BY_STATE,
    STATE_COUNT,
    SampledSteps,
)
from ltv_tasks.simulation.truth import MarkovChain, StateValues
from ltv_tasks.simulation.world import MICROSECONDS_PER_DAY, SEGMENTS, World, compute_visit_times

REGIONS = ("north", "east", "south", "west")
SURFACES = ("feed", "search", "product_page")
FAST_AUCTION_COUNT = 500  # sampled in each state, where only the distribution of states is needed


class Marketplace:
    """A simulation of `world`, whose users start in the plain auction's steady state.

    A copy made with `copy.deepcopy` draws the same random numbers as the original.

    Attributes:
        initial_user_counts: The expected number of users in each state at the start of the first day.
        daily_new_users: The mean number of new users a day, before growth.
        user_ids: The ids of all users so far, including those who churned.
        user_states: The current state of each of those users.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.inventory = ItemInventory(world)
        steady_state = MarkovChain(self.inventory, 0, auction_count=FAST_AUCTION_COUNT).steady_state
        self.initial_user_counts = steady_state * world.users / steady_state.sum()
        self.daily_new_users = world.users / steady_state.sum()
        self.user_ids = pa.array([], pa.string())
        self.user_states = np.zeros(0, int)
        self._is_active = np.zeros(0, bool)
        self._day_index = 0
        self._default_policy = create_blended_policy(explore=world.explore, seed=world.seed, slots=world.slots)

    @property
    def date(self) -> date:
        """The day that the next call of `step` simulates."""
        return self.world.start + timedelta(days=self._day_index)

    def step(self, policy: Policy | None = None) -> SimulatedDay:
        """Simulate one day under `policy`, by default the plain auction.

        The policy is called with every visitor's first request, then with every second request, and so on.

        Raises:
            InvalidInputError: If the policy's winners do not fit the world's slots.
        """
        policy = policy or self._default_policy
        new_users = self._add_new_users()
        day_stream = self._create_stream(np.arange(len(self.user_states)), 0)
        visitors = np.flatnonzero(day_stream.draw_uniform() < self._compute_visit_probabilities())
        microseconds = compute_visit_times(day_stream.draw_uniform())
        rounds: list[tuple[pa.Table, pa.Table]] = []
        # A day without visitors runs one empty round, which gives its tables their columns.
        while len(visitors) or not rounds:
            stream = self._create_stream(visitors, len(rounds) + 1)
            is_continuing = stream.draw_uniform() < self.world.continuation_probability
            states = self.user_states[visitors]
            requests = self._create_requests(visitors, states, visitors, len(rounds), microseconds[visitors], stream)
            rounds.append(self._simulate_responses(visitors, policy(requests), is_continuing, stream))
            # The next page follows after 5 to 95 seconds, or sooner near midnight, so a visit stays in its day.
            max_gaps = (MICROSECONDS_PER_DAY - microseconds[visitors]) / 10
            microseconds[visitors] += np.minimum(90e6 * stream.draw_uniform() + 5e6, max_gaps)
            visitors = visitors[is_continuing]
        self._is_active &= day_stream.draw_uniform() >= CHURN_PROBABILITY_BY_STATE[self.user_states]
        impressions, candidates = (pa.concat_tables(tables) for tables in zip(*rounds, strict=True))
        new_items = self.inventory.table.filter(self.inventory.arrival_days == self._day_index)
        day = SimulatedDay(self.date, impressions, candidates, new_items, new_users, self.world.slots)
        self._day_index += 1
        return day

    def requests(self, count: int) -> pa.Table:
        """Return `count` auctions that are distributed like the next day's pages under the plain auction.

        They include new users and the later pages of visits, so each row has its true `state`. No state changes.
        """
        market = copy.copy(self)
        market._add_new_users()
        rng = np.random.default_rng([self.world.seed, 5, self.world.population, self._day_index])
        users = market._draw_visitors(count, rng)
        chain = MarkovChain(self.inventory, self._day_index, auction_count=FAST_AUCTION_COUNT)
        states = chain.draw_page_states(market.user_states[users], rng)
        visit_indices = np.arange(count)
        microseconds = compute_visit_times(rng.random(count))
        stream = self._create_stream(visit_indices, 0)
        requests = market._create_requests(users, states, visit_indices, 0, microseconds, stream)
        return requests.append_column("state", pa.array(np.repeat(states, self.world.candidates)))

    def draw_first_requests(self, count: int) -> pa.Table:
        """Return the first auctions of `count` visits by known users at noon of the next day. No state changes."""
        users = self._draw_visitors(count, np.random.default_rng([self.world.seed, 2]))
        visit_indices = np.arange(count)
        noon = np.full(count, MICROSECONDS_PER_DAY / 2)
        stream = self._create_stream(visit_indices, 0)
        return self._create_requests(users, self.user_states[users], visit_indices, 0, noon, stream)

    def compute_state_values(self, gamma: float = 0.8, horizon: int = 15) -> StateValues:
        """Return the plain auction's values on the next day, with `gamma` and `horizon` as in `truth`."""
        return MarkovChain(self.inventory, self._day_index).compute_state_values(self.date.weekday(), gamma, horizon)

    def truth(self, rows: pa.Table, gamma: float = 0.8, horizon: int = 15) -> tuple[np.ndarray, np.ndarray]:
        """Return the two parts of the plain auction's true Q, with the items and the weekday of the next day.

        Args:
            rows: Candidates with `item_id`, `ecvr`, and either the `state` of `step` or `requests`, or a
                `user_id`, whose current state is then used.
            gamma: The discount for each day.
            horizon: The longest gap between two visits of one trajectory, in days.

        Returns:
            Each row's own expected reward in the top slot, and the discounted rewards that follow if the other slots
            are average. A difference between two items in slot k is 1/k of their difference in these parts.
        """
        if "state" not in rows.column_names:
            users = pc.index_in(rows["user_id"], self.user_ids).to_numpy()
            rows = rows.append_column("state", pa.array(self.user_states[users]))
        steps = SampledSteps.from_table(self.inventory, rows)
        values = self.compute_state_values(gamma, horizon)
        attention = self.world.top_slot_attention
        mean_future = values.mean_future[rows["state"].to_numpy()]
        return steps.rewards, attention * values.compute_future_values(steps) + (1 - attention) * mean_future

    def true_q(self, rows: pa.Table, gamma: float = 0.8, horizon: int = 15) -> np.ndarray:
        """Return the true Q of `rows`: the sum of the two parts that `truth` gives for `gamma` and `horizon`."""
        immediate, future = self.truth(rows, gamma, horizon)
        return immediate + future

    def _create_stream(self, users: np.ndarray, round_index: int) -> RandomStream:
        return RandomStream(users, self.world.seed, 3, self.world.population, self._day_index, round_index)

    def _compute_visit_probabilities(self) -> np.ndarray:
        probabilities = self.world.compute_visit_probabilities(self.date.weekday())[LOYALTY_BY_STATE[self.user_states]]
        return np.where(self._is_active, probabilities, 0)

    def _draw_visitors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        weights = self._compute_visit_probabilities()
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def _convert_to_timestamps(self, microseconds: np.ndarray) -> pa.Array:
        midnight = np.datetime64(self.date, "us").astype(int)
        return pa.array(midnight + microseconds.astype(int), pa.timestamp("us", "UTC"))

    def _add_new_users(self) -> pa.Table:
        """Add the day's new users, and return their rows of the users table."""
        rng = np.random.default_rng([self.world.seed, 4, self.world.population, self._day_index])
        if self._day_index == 0:
            count = self.world.users
            states = rng.choice(STATE_COUNT, count, p=self.initial_user_counts.clip(0) / count)
        else:
            count = rng.poisson(self.daily_new_users * (1 + self.world.growth) ** self._day_index)
            states = rng.choice(STATE_COUNT, count, p=NEW_USER_DISTRIBUTION)
        prefix = f"user{self.world.population or ''}"
        indices = range(len(self.user_states), len(self.user_states) + count)
        ids = pa.array([f"{prefix}-{index:06d}" for index in indices], pa.string())
        self.user_ids = pa.concat_arrays([self.user_ids, ids])
        self.user_states = np.append(self.user_states, states)
        self._is_active = np.append(self._is_active, np.ones(count, bool))
        regions = pa.array(REGIONS).take(rng.integers(len(REGIONS), size=count))
        return pa.table({"user_id": ids, "valid_from": self._convert_to_timestamps(np.zeros(count)), "region": regions})

    def _create_requests(
        self,
        users: np.ndarray,
        states: np.ndarray,
        visit_indices: np.ndarray,
        position: int,
        microseconds: np.ndarray,
        stream: RandomStream,
    ) -> pa.Table:
        """Return the candidates of a request of each of `users` in `states`, at `position` in the indexed visit."""
        segments = SEGMENT_BY_STATE[states]
        loyalties = LOYALTY_BY_STATE[states]
        loyalty_noise = ndtri(stream.create_substream(Substream.LOYALTY_NOISE).draw_uniform())
        items, bids, ecvrs = self.inventory.draw_candidates(self._day_index, segments, loyalties, stream)
        # The ids have equal length, so as strings they sort in the order of a visit.
        request_ids = ((1000 + self._day_index) * 10**8 + visit_indices) * 10**4 + position
        request_columns = {
            "request_id": pa.array(request_ids).cast(pa.string()),
            "user_id": self.user_ids.take(users),
            "timestamp": self._convert_to_timestamps(microseconds),
            "user_segment": pa.array(SEGMENTS).take(segments),
            "user_loyalty": loyalties + self.world.hidden_loyalty * loyalty_noise,
            "context_surface": pa.array(SURFACES).take((stream.draw_uniform() * len(SURFACES)).astype(int)),
        }
        rows = pa.table(request_columns).take(np.arange(len(items)) // self.world.candidates)
        candidate_columns = {"item_id": self.inventory.ids.take(items), "bid": bids, "ecvr": ecvrs}
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | candidate_columns)

    def _simulate_responses(
        self, users: np.ndarray, ranked: pa.Table, is_continuing: np.ndarray, stream: RandomStream
    ) -> tuple[pa.Table, pa.Table]:
        """Show the winners in `ranked` to `users`, update their states, and return impressions and candidates."""
        width = self.world.candidates
        pages = ShownPages.from_ranked(ranked, self.world.slots)
        ranked = ranked.append_column("state", pa.array(np.repeat(self.user_states[users], width)))
        responses = draw_responses(self.inventory, ranked.take(pages.rows), pages, is_continuing, stream)
        self.user_states[users[responses.page_indices]] = responses.next_states
        logged_pages = responses.page_indices[responses.is_logged]
        candidates = ranked.take((logged_pages[:, None] * width + np.arange(width)).ravel())
        impressions = responses.impressions
        if self.world.slots == 1:
            new_names = {"request_id": "impression_id"}
            return impressions.rename_columns(new_names), candidates.rename_columns(new_names)
        ids = pc.binary_join_element_wise(impressions["request_id"], impressions["slot"].cast(pa.string()), "-")
        return impressions.add_column(0, "impression_id", ids), candidates


def simulate(home: Path, days: int = 30, **options: Any) -> Marketplace:
    """Write `days` days of the plain auction to `home`/landing, and the next day's requests to requests.parquet.

    `options` are the fields of `World`. The result is the marketplace after the last day.
    """
    market = Marketplace(World(**options))
    writer = LandingWriter(home / "landing", market.world)
    for _ in track_progress(range(days), "Simulating"):
        writer.write_day(market.step())
    pq.write_table(market.draw_first_requests(2000), home / "requests.parquet")
    return market
