"""Slot weights against the rates that generated the counts."""

import numpy as np
import pyarrow as pa
import pytest

from ltv_tasks.bandit.slot_weights import UNKNOWN_SLOT, convert_to_top_slot, fit_slot_weights


def create_counts(*rows):
    columns = zip(*rows, strict=True)
    table = pa.table(dict(zip(["item_id", "period", "slot", "impressions", "successes"], columns, strict=True)))
    return table.set_column(2, "slot", table["slot"].cast(pa.int64()))


def test_weights_are_recovered_although_better_items_get_higher_slots():
    rng = np.random.default_rng(0)
    rates = np.sort(rng.uniform(0.01, 0.3, 3000))[::-1]
    expected = 1 / np.arange(1, 7) ** 0.8
    rows = []
    for item, rate in enumerate(rates):
        for slot_index, trial_count in [(item // 600, 900), (item // 600 + 1, 100)]:
            successes = rng.binomial(trial_count, rate * expected[slot_index])
            rows.append((str(item), 0, slot_index + 1, trial_count, successes))
    assert list(fit_slot_weights(create_counts(*rows)).values()) == pytest.approx(expected, rel=0.08)


def test_slots_that_share_no_item_have_equal_weights():
    counts = create_counts(("a", 0, 1, 1000, 100), ("b", 0, 2, 1000, 10))
    assert fit_slot_weights(counts) == pytest.approx({1: 1, 2: 1})


def test_a_null_slot_has_its_own_weight_relative_to_the_top_slot():
    counts = create_counts(("a", 0, None, 1e6, 50_000), ("a", 1, 2, 1e6, 100_000), ("a", 1, 5, 1e6, 20_000))
    assert fit_slot_weights(counts) == pytest.approx({UNKNOWN_SLOT: 0.5, 2: 1, 5: 0.2}, rel=1e-3)


def test_a_slot_without_successes_has_a_small_positive_weight():
    assert 0 < fit_slot_weights(create_counts(("a", 0, 1, 1000, 100), ("a", 0, 2, 1000, 0)))[2] < 0.1


def test_counts_without_slots_are_unchanged():
    counts = create_counts(("a", 0, None, 2.5, 1), ("b", 0, None, 7, 0))
    assert convert_to_top_slot(counts, fit_slot_weights(counts)) == counts.drop_columns("slot")


def test_a_success_in_a_low_slot_does_not_add_to_the_items_weighted_trials():
    counts = create_counts(("a", 0, 2, 1, 1), ("a", 1, 1, 3, 0), ("a", 1, 2, 4, 1), ("b", 1, 2, 1, 1))
    converted = convert_to_top_slot(counts, {1: 1, 2: 0.25})
    assert converted["successes"].to_pylist() == [1, 1, 1]
    assert converted["impressions"].to_pylist() == pytest.approx([1, 3.25, 1])
