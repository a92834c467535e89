import numpy as np
import pytest

from ltv_tasks.bandit.drift import compute_discounted_counts
from ltv_tasks.bandit.history import MICROSECONDS_PER_DAY, CountHistory

ITEM_COUNT = 60
HOUR_COUNT = 600
HOURLY_IMPRESSIONS = 100


def simulate_history(get_rates, seed, last_item_end_hour=HOUR_COUNT):
    """Every item is shown every hour, except that the last one is not shown after `last_item_end_hour`."""
    rng = np.random.default_rng(seed)
    history = CountHistory(ITEM_COUNT)
    for hour in range(HOUR_COUNT):
        rows = np.arange(ITEM_COUNT if hour <= last_item_end_hour else ITEM_COUNT - 1)
        successes = rng.binomial(HOURLY_IMPRESSIONS, get_rates(hour)[rows])
        history.record_counts(
            hour * MICROSECONDS_PER_DAY // 24, rows, np.full(len(rows), HOURLY_IMPRESSIONS), successes
        )
    return history


def draw_rates(seed):
    return np.random.default_rng([seed, 1]).lognormal(-3.2, 0.5, ITEM_COUNT)


@pytest.mark.parametrize("seed", range(5))
def test_a_daily_cycle_is_not_discounted_as_drift(seed):
    rates = draw_rates(seed)
    history = simulate_history(lambda hour: rates * (1 + 0.5 * np.sin(hour * np.pi / 12)), seed)
    assert np.isclose(compute_discounted_counts(history)[0], history.compute_totals()[0]).mean() > 0.95


def test_a_jump_in_one_rate_discards_only_the_old_counts_of_that_item():
    old_rates = draw_rates(0)
    new_rates = np.append(old_rates[0] / 4, old_rates[1:])
    history = simulate_history(lambda hour: old_rates if hour < 400 else new_rates, 0)
    impressions, successes = compute_discounted_counts(history)
    assert successes[0] / impressions[0] == pytest.approx(new_rates[0], rel=0.3)
    assert np.median(impressions) == 60_000


def test_independent_new_rates_are_tracked_and_discount_items_not_shown_since():
    old_rates = draw_rates(0)
    new_rates = draw_rates(1)
    history = simulate_history(lambda hour: old_rates if hour < 400 else new_rates, 0, last_item_end_hour=300)
    impressions, successes = compute_discounted_counts(history)
    assert np.abs(np.log(successes / np.maximum(impressions, 1) / new_rates + 1e-9))[:-1].mean() < 0.08
    assert impressions[-1] < 50


def test_a_change_common_to_all_rates_keeps_the_counts_of_items_not_shown_since():
    rates = draw_rates(0)
    history = simulate_history(lambda hour: rates * (1 if hour < 400 else 1.4), 0, last_item_end_hour=300)
    impressions, _ = compute_discounted_counts(history)
    assert impressions[-1] > 2000
