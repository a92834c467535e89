from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks import Bandit
from ltv_tasks.settings.bandit import BanditSettings
from ltv_tasks.simulation.catalog import SimulatedShop

METHODS = ["learned", "sharing", "thompson"]
START_TIME = datetime(2025, 1, 1, tzinfo=UTC)
ITEMS = SimulatedShop(size=120).create_items()[0]
IDS = np.array(ITEMS["item_id"].to_pylist())


def generate_reports(count=80):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0, 0.2, (2, len(IDS)))
    for hour in range(count):
        rows = rng.choice(len(IDS), 30, replace=False)
        clicks = rng.binomial(100, rates[2 * hour // count, rows])
        yield IDS[rows], np.full(30, 100), clicks, START_TIME + timedelta(hours=hour)


def test_thompson_is_a_uniform_prior_plus_the_counts():
    bandit = Bandit(pa.table({"item_id": ["b", "a"], "title": ["x", "y"]}), "thompson")
    bandit.update(["a", "b", "a"], [10, 5, 10], [1, 0, 2])
    bandit.update(["a"], [10], [1])
    assert bandit.posteriors().select(["alpha", "beta"]).to_pydict() == {"alpha": [5, 1], "beta": [27, 6]}


@pytest.mark.parametrize("method", METHODS)
def test_posteriors_do_not_depend_on_order_repetition_or_batching(method):
    reports = list(generate_reports())
    in_order = Bandit(ITEMS, method)
    shuffled = Bandit(ITEMS, method)
    bulk = Bandit(ITEMS, method)
    for report in reports:
        in_order.update(*report)
        in_order.top(5)
    for index in np.random.default_rng(1).permutation(2 * len(reports)) % len(reports):
        ids, impressions, clicks, period = reports[index]
        shuffled.update(ids, impressions + 7, clicks, period)
        shuffled.update(ids[:9], impressions[:9], clicks[:9], period.astimezone(timezone(timedelta(hours=5))))
        shuffled.update(ids[9:], impressions[9:], clicks[9:], period.replace(tzinfo=None))
    ids, impressions, clicks, times = zip(*reports, strict=True)
    bulk.update(*map(np.concatenate, (ids, impressions, clicks)), at=np.repeat(times, 30))
    assert in_order.posteriors() == shuffled.posteriors() == bulk.posteriors()


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_gives_the_same_items_in_any_row_order(method):
    bandits = [Bandit(items, method, seed=3) for items in (ITEMS, ITEMS[::-1])]
    for report in generate_reports(5):
        assert bandits[0].top(10) == bandits[1].top(10)
        for bandit in bandits:
            bandit.update(*report)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 2, 17])
def test_tiny_catalogs_with_null_non_finite_and_nested_columns_are_supported(method, size):
    columns = {
        "item_id": np.arange(size),
        "empty": pa.nulls(size),
        "price": [float("inf"), float("nan"), None, 1.0, 2.0] * 4,
        "listed": [date(2020, 1, 1 + index) for index in range(20)],
        "fresh": [True, None, False, False] * 5,
        "brand": pa.array(["x", None] * 10).dictionary_encode(),
        "tags": [["a"]] * 20,
        "embedding": [[0.0, 0.0], None] * 10,
    }
    bandit = Bandit(pa.table({name: values[:size] for name, values in columns.items()}), method, seed=0)
    assert sorted(bandit.top(99), key=int) == [str(index) for index in range(size)]
    bandit.update([0], [500], [0])
    bandit.update([], [], [])
    assert bandit.top(0) == []
    assert len(bandit.top(1)) == 1
    assert bandit.posteriors()["impressions"][0].as_py() == 500


def test_the_latest_version_of_an_item_is_used():
    items = pa.table({"item_id": ["a", "a", "b"], "valid_from": [date(2025, 2, 1), None, None], "price": [3, 1, 2]})
    assert Bandit(items).catalog.items["price"].to_pylist() == [3, 2]


def test_counts_older_than_memory_days_are_dropped():
    bandit = Bandit(ITEMS, settings=BanditSettings(memory_days=10))
    for days, row in ((0, 0), (1, 1), (10, 2), (0, 3)):
        bandit.update([IDS[row]], [50], [1], START_TIME + timedelta(days))
    assert bandit.posteriors()["impressions"].to_pylist()[:4] == [0, 50, 50, 0]


def test_the_best_item_is_discovered_despite_a_low_prior():
    rng = np.random.default_rng(0)
    ids = [f"old-{index:02}" for index in range(60)]
    rates = dict(zip(ids, [0.1] * 30 + [0.005] * 30, strict=True)) | {"new": 0.25}
    bandit = Bandit(pa.table({"item_id": ids, "kind": ["good"] * 30 + ["poor"] * 30}), seed=0)
    bandit.update(ids, [5000] * 60, [5000 * rates[item_id] for item_id in ids], START_TIME)
    bandit.add(pa.table({"item_id": ["new"], "kind": ["poor"]}))
    assert bandit.posteriors()["prior_mean"][0].as_py() < 0.01
    for hour in range(1, 300):
        top_ids = bandit.top(10)
        clicks = rng.binomial(50, [rates[item_id] for item_id in top_ids])
        bandit.update(top_ids, [50] * 10, clicks, START_TIME + timedelta(hours=hour))
    assert bandit.top(10)[0] == "new"


@pytest.mark.parametrize(
    ("report", "expected_message"),
    [
        ((["nobody"], [1], [0]), "'nobody' is not in"),
        ((IDS[:2], [1], [0]), "2 item ids"),
        ((IDS[:2], [5, 1], [0, 2]), "Row 2 has 2 clicks in 1"),
        ((IDS[:1], [-1], [-2]), "Row 1"),
        ((IDS[:1], [float("nan")], [0]), "finite"),
        ((IDS[:1], [1], [0], 17), "datetime"),
    ],
)
def test_an_invalid_report_raises_and_stores_nothing(report, expected_message):
    bandit = Bandit(ITEMS, "thompson")
    with pytest.raises(InvalidInputError, match=expected_message):
        bandit.update(*report)
    assert not bandit.fit_posteriors().counts.any()


@pytest.mark.parametrize(
    ("ids", "method", "expected_message"),
    [([], None, "at least one"), (["a", None], None, "no `item_id`"), (["a", "a"], None, "'a'"), (["a"], "ucb", "ucb")],
)
def test_an_invalid_catalog_or_method_raises(ids, method, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        Bandit(pa.table({"item_id": ids}), method)


def test_features_increase_clicks_over_thompson_and_over_learned_without_features():
    clicks = np.zeros(3)
    for seed in range(3):
        shop = SimulatedShop(seed=seed, explained_variance=0.8)
        items, _ = shop.create_items()
        bandits = (
            Bandit(items, "thompson", seed),
            Bandit(items.select(["item_id"]), seed=seed),
            Bandit(items, seed=seed),
        )
        clicks += [shop.run_bandit(bandit, hours=40).sum() for bandit in bandits]
    thompson_clicks, featureless_clicks, learned_clicks = clicks
    assert learned_clicks > 1.15 * featureless_clicks > 1.5 * thompson_clicks
