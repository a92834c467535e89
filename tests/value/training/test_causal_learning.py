"""The causal Q against generated logs whose effects have a closed form."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.logs import get_date, land_file
from support.training import land_log, train_ranker

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry

pytestmark = pytest.mark.xdist_group("causal_learning")

# "targeted" is shown mostly to loyal users and has no effect, "retaining" raises the probability of a return on the
# next day, and "outlier" has one huge order. Only the eCVR tells whether a user is loyal.
NEUTRAL_ITEMS = ["a", "b", "c"]
ITEMS = ["targeted", "retaining", "outlier", *NEUTRAL_ITEMS]
SLOT_WEIGHTS = np.array([1, 0.5])
CONVERSION_RATES = np.array([0.2, 0.5])  # [is loyal]
RETURN_RATES = np.array([0.4, 0.6])  # [is loyal]
RETURN_EFFECT = 0.3
MEAN_ORDER_VALUE = 10
HORIZON_DAYS = 6
DAY_COUNT = 14
CRAWLER_ID = 424242


def generate_pages(rng, user_count=24_000):
    """Return a log with one page of two slots in each visit."""
    is_loyal = rng.integers(2, size=user_count)
    next_visit_day = rng.integers(DAY_COUNT, size=user_count)
    frames = []
    for day in range(DAY_COUNT):
        users = np.flatnonzero(next_visit_day == day)
        scores = rng.gumbel(size=(len(users), len(ITEMS)))
        scores[:, ITEMS.index("targeted")] += 3 * is_loyal[users] - 2
        items = np.take(ITEMS, np.argsort(-scores)[:, :2])
        return_rates = RETURN_RATES[is_loyal[users]] + RETURN_EFFECT * (items == "retaining") @ SLOT_WEIGHTS
        next_visit_day[users] += rng.random(len(users)) < return_rates
        rates = CONVERSION_RATES[is_loyal[users], None]
        seconds = rng.integers(80_000, size=len(users)).repeat(2)
        columns = {
            "user_id": users.repeat(2),
            "request_id": (users * DAY_COUNT + day).repeat(2).astype(str),
            "slot": np.tile([1, 2], len(users)),
            "item_id": items.ravel(),
            "timestamp": pd.Timestamp(get_date(day)) + pd.to_timedelta(seconds, "s"),
            "ecvr": (rates * rng.lognormal(0, 0.05, items.shape)).ravel(),
            "is_converted": (rng.random(items.shape) < rates * SLOT_WEIGHTS).ravel(),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def compute_exact_effect(log):
    """Return what "retaining" adds in the top slot to the future order value of a loyal user."""
    gamma = 0.8 ** (15 / HORIZON_DAYS)
    loyal_log = log[log.ecvr > CONVERSION_RATES.mean()]
    exposure = SLOT_WEIGHTS @ (loyal_log.item_id == "retaining").groupby(loyal_log.slot).mean()
    page_reward = MEAN_ORDER_VALUE * CONVERSION_RATES[1] * SLOT_WEIGHTS.sum()
    return RETURN_EFFECT * gamma * page_reward / (1 - gamma * (RETURN_RATES[1] + RETURN_EFFECT * exposure))


@pytest.fixture(scope="module")
def log():
    return generate_pages(np.random.default_rng(0))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def ranker(home, log):
    rng = np.random.default_rng(1)
    orders = log.loc[log.is_converted, ["timestamp"]]
    orders["value"] = MEAN_ORDER_VALUE * rng.uniform(0.5, 1.5, len(orders))
    # Several users, so that the training split has a huge order too.
    orders.loc[log.index[log.is_converted & (log.item_id == "outlier")][::1000], "value"] = 1e7
    land_log(home, log.drop(columns="is_converted"), orders)
    items = pd.DataFrame({"item_id": ITEMS, "embedding_image": list(rng.normal(size=(len(ITEMS), 4)))})
    land_file(home, "items/all.parquet", items)
    settings = f'reward = "value"\nhorizon_days = {HORIZON_DAYS}\nattribution_days = 1\n'
    return train_ranker(home, settings + "[value]\nupdates = 400\nheld_out = 0.3\nhistory_events = 0\n")


@pytest.fixture(scope="module")
def ranked(ranker):
    """All items in one auction for a new loyal user."""
    requests = pd.DataFrame({"request_id": "r", "user_id": "new", "item_id": ITEMS, "ecvr": CONVERSION_RATES[1]})
    return ranker.rank(pa.table(requests)).to_pandas().set_index("item_id")


def test_only_the_item_with_an_effect_gets_an_advantage(ranked, log):
    advantage = ranked.q_future - ranked.q_future[NEUTRAL_ITEMS].mean()
    expected_effect = compute_exact_effect(log)
    assert advantage["retaining"] == pytest.approx(expected_effect, rel=0.25)
    assert abs(advantage["targeted"]) < 0.2 * expected_effect


def test_a_huge_order_does_not_decide_the_q_of_its_item(ranked):
    assert ranked.q["outlier"] == pytest.approx(ranked.q[NEUTRAL_ITEMS].mean(), rel=0.05)
    assert ranked.q_immediate.to_numpy() == pytest.approx(MEAN_ORDER_VALUE * CONVERSION_RATES[1], rel=0.1)


def test_the_slot_weights_are_recovered(ranker, home):
    review = json.loads((home / "artifacts" / "value" / ranker.model.version / "review.json").read_text())
    assert review["slot_weights"] == pytest.approx(SLOT_WEIGHTS, abs=0.03)


def test_an_image_embedding_is_an_item_feature(ranker):
    assert "embedding_image" in [feature.name for feature in ranker.model.scorer.features.encoding.item.numbers]


def test_clicks_are_learned_and_billed_over_a_horizon_of_60_days_despite_a_crawler(tmp_path):
    rng = np.random.default_rng(0)
    day_count = 66
    return_rate = 0.7
    click_rates = np.array([0.2, 0.4])
    visits = [
        (user, day)
        for user, first_day in enumerate(rng.integers(-10, day_count, 8000))
        for day in range(first_day, first_day + rng.geometric(1 - return_rate))
        if 0 <= day < day_count
    ]
    users, days = np.array(visits).T
    items = rng.integers(2, size=len(users))
    seconds = rng.integers(86_400, size=len(users))
    columns = {
        "user_id": users,
        "item_id": items.astype(str),
        "timestamp": pd.Timestamp(get_date(0)) + pd.to_timedelta(days, "D") + pd.to_timedelta(seconds, "s"),
        "bid": rng.uniform(1, 2, len(users)),
        "ectr": click_rates[items],
        "clicked": rng.random(len(users)) < click_rates[items],
    }
    log = pd.DataFrame(columns)
    crawler_log = log.sample(frac=0.3, random_state=0).assign(user_id=CRAWLER_ID)
    land_log(tmp_path, pd.concat([log, crawler_log], ignore_index=True))
    settings = 'reward = "click"\nbilling = "click"\nhorizon_days = 60\n[value]\nupdates = 300\nheld_out = 0.3\n'
    ranker = train_ranker(tmp_path, settings)
    requests = pd.DataFrame({"request_id": "r", "user_id": "new", "item_id": ["0", "1"], "bid": 2, "ectr": click_rates})
    ranked = ranker.rank(pa.table(requests)).to_pandas()
    discount = return_rate * 0.8 ** (15 / 60)
    assert ranked.q_immediate.to_numpy() == pytest.approx(click_rates, rel=0.15)
    assert ranked.q_future.to_numpy() == pytest.approx(click_rates.mean() * discount / (1 - discount), rel=0.15)
    weights = ranker.model.weights
    assert (weights.billing, weights.uses_ectr) == ("click", True)
    weighted_q = weights.beta * ranked.q_immediate + ranked.q_future
    assert ranked.score.to_numpy() == pytest.approx((1 - weights.alpha) * 2 * click_rates + weights.alpha * weighted_q)
    gate_result = ArtifactRegistry(Workspace.open(tmp_path), "value").read_gate_result(ranker.model.version)
    [check] = [check for check in gate_result.checks if check.name == "heavy_users_are_a_minority"]
    assert [row["user_id"] for row in check.sample] == [str(CRAWLER_ID)]
