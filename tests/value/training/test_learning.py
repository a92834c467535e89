"""The learned Q against Markov processes whose Q has a closed form."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.logs import get_date, land_file
from support.training import land_log, train_ranker

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry

pytestmark = pytest.mark.xdist_group("learning")

# The item "kind" moves a user to the state "keen", and "pushy" to "cool". Both are shown equally often.
STATES = ["cool", "keen"]
ITEMS = ["kind", "pushy"]
NEXT_STATE_BY_ITEM = np.array([1, 0])
CONVERSION_RATES = np.array([[0.1, 0.2], [0.4, 0.5]])  # [state, item]
RETURN_RATES = np.array([[0.3, 0.2, 0.1], [0.8, 0.1, 0.0]])  # [next state, gap - 1]
HORIZON_DAYS = 9
SECONDS_PER_DAY = 86_400


def compute_exact_q(horizon_days):
    discount = RETURN_RATES @ (0.8 ** (15 / horizon_days)) ** np.arange(1, 4)
    # V(state) = the mean conversion rate + the mean over the two next states of discount·V.
    value = np.linalg.solve(np.eye(2) - discount / 2, CONVERSION_RATES.mean(1))
    return CONVERSION_RATES + (discount * value)[NEXT_STATE_BY_ITEM]


@pytest.fixture(scope="module")
def two_state_home(tmp_path_factory):
    """A growing log of 22 days with delayed conversions, in which the impressions of day 14 were lost."""
    rng = np.random.default_rng(0)
    user_count = 30_000
    day_count = 22
    growth = 1.08 ** np.arange(day_count)
    next_visit_day = rng.choice(day_count, user_count, p=growth / growth.sum())
    states = rng.integers(2, size=user_count)
    frames = []
    for day in range(day_count):
        users = np.flatnonzero(next_visit_day == day)
        items = rng.integers(2, size=len(users))
        seconds = rng.integers(SECONDS_PER_DAY, size=len(users))
        columns = {
            "user_id": users,
            "item_id": np.take(ITEMS, items),
            "timestamp": pd.Timestamp(get_date(day)) + pd.to_timedelta(seconds, "s"),
            "user_mood": np.take(STATES, states[users]),
            "is_converted": rng.random(len(users)) < CONVERSION_RATES[states[users], items],
            "experiment_group": np.where(users % 2, "odd", "even"),
        }
        frames.append(pd.DataFrame(columns))
        states[users] = NEXT_STATE_BY_ITEM[items]
        gaps = 1 + (rng.random((len(users), 1)) > RETURN_RATES[states[users]].cumsum(1)).sum(1)
        next_visit_day[users] = np.where(gaps <= 3, day + gaps, -1)
    log = pd.concat(frames, ignore_index=True)
    delays = pd.to_timedelta(rng.integers(2 * SECONDS_PER_DAY, size=log.is_converted.sum()), "s")
    conversion_times = log.timestamp[log.is_converted] + delays
    home = tmp_path_factory.mktemp("two_states")
    land_log(
        home,
        log[log.timestamp.dt.date != get_date(14)].drop(columns="is_converted"),
        conversion_times[conversion_times.dt.date < get_date(day_count)].to_frame("timestamp"),
    )
    return home


def learn_q(home, horizon_days=HORIZON_DAYS, **value_settings):
    """Train, and return Q[state, item] of a new user."""
    value_settings = {"updates": 1000, "history_events": 0, **value_settings}
    assignments = "".join(f"{name} = {value!r}\n" for name, value in value_settings.items())
    ranker = train_ranker(home, f"horizon_days = {horizon_days}\nattribution_days = 2\n[value]\n{assignments}")
    requests = pa.table(
        {"request_id": list("aabb"), "user_id": ["new"] * 4, "item_id": ITEMS * 2, "user_mood": np.repeat(STATES, 2)}
    )
    return ranker.rank(requests)["q"].to_numpy().reshape(2, 2)


# At the longer horizon, "mature" would have only the log's first five days, on which no user has a whole history.
@pytest.mark.parametrize(
    ("method", "horizon_days", "tolerance"),
    [("mature", 4, 0.05), ("parts", HORIZON_DAYS, 0.03), ("causal", HORIZON_DAYS, 0.03)],
)
def test_q_is_exact_despite_growth_delays_and_an_outage(two_state_home, method, horizon_days, tolerance):
    q = learn_q(two_state_home, horizon_days, method=method, calibration_tolerance=0.02)
    assert q == pytest.approx(compute_exact_q(horizon_days), abs=tolerance)


@pytest.mark.slow
def test_a_wide_network_is_exact_in_bfloat16_where_the_cpu_supports_it(two_state_home):
    q = learn_q(two_state_home, method="parts", hidden=[128, 128])
    assert q == pytest.approx(compute_exact_q(HORIZON_DAYS), abs=0.03)


def test_the_method_paper_overestimates_q_and_fails_the_gate(two_state_home):
    with pytest.raises(CheckFailedError, match="q_is_calibrated"):
        learn_q(two_state_home, method="paper", updates=500, calibration_tolerance=0.02, held_out=0.3)
    assert ArtifactRegistry(Workspace.open(two_state_home), "value").read_state().champion is None


def test_a_seed_reproduces_a_run(two_state_home):
    first_q, repeated_q, other_seed_q = (
        learn_q(two_state_home, updates=100, seed=seed, calibration_tolerance=1) for seed in (1, 1, 2)
    )
    assert (first_q == repeated_q).all()
    assert (first_q != other_seed_q).all()


def test_training_is_limited_to_the_configured_groups_and_the_newest_days(two_state_home):
    with pytest.raises(InvalidInputError, match="No impression has an experiment_group among"):
        learn_q(two_state_home, groups=["control"])
    learn_q(two_state_home, groups=["odd"], buffer_days=19, updates=200, calibration_tolerance=1)
    champion = ArtifactRegistry(Workspace.open(two_state_home), "value").open_champion()
    assert champion.manifest.summary["first_day"] == str(get_date(3))


@pytest.mark.parametrize("method", ["causal", pytest.param("parts", marks=pytest.mark.slow)])
def test_long_visits_with_rare_conversions_are_calibrated_and_an_outlier_item_is_shrunk(tmp_path, method):
    """Visits have exactly 30 impressions, each converts at 0.1%, and a user returns next day with probability 0.7."""
    rng = np.random.default_rng(0)
    visit_length = 30
    conversion_rate = 0.001
    return_rate = 0.7
    visits = [
        (user, day)
        for user, first_day in enumerate(rng.integers(-8, 10, 8000))
        for day in range(first_day, first_day + rng.geometric(1 - return_rate))
        if 0 <= day < 10
    ]
    users, days = np.array(visits).repeat(visit_length, axis=0).T
    log = pd.DataFrame({"user_id": users, "item_id": rng.integers(50, size=len(users)).astype(str)})
    seconds = days * SECONDS_PER_DAY + np.arange(len(users)) % visit_length * 2000
    log["timestamp"] = pd.Timestamp(get_date(0)) + pd.to_timedelta(seconds, "s")
    log["converted"] = rng.random(len(users)) < conversion_rate
    outlier_rows = rng.choice(len(log), 40, replace=False)
    log.loc[outlier_rows, "item_id"] = "outlier"
    log.loc[outlier_rows[:4], "converted"] = True
    land_log(tmp_path, log)
    item_ids = ["outlier", *map(str, range(50))]
    items = pd.DataFrame({"item_id": item_ids, "embedding": list(rng.normal(size=(51, 8)))})
    land_file(tmp_path, "items/all.parquet", items)
    ranker = train_ranker(tmp_path, f"horizon_days = 5\nvalue.method = {method!r}\n")
    q = ranker.rank(pa.table({"request_id": ["a"] * 51, "user_id": ["new"] * 51, "item_id": item_ids}))["q"].to_numpy()
    discount = return_rate * 0.8**3
    # On average 14.5 impressions follow in the same visit. One-step SARSA would count 29.
    expected_q = log.converted.mean() * (15.5 + visit_length * discount / (1 - discount))
    assert q[1:].mean() == pytest.approx(expected_q, rel=0.12)
    assert q[0] < 1.25 * q[1:].mean()
