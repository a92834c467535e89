import numpy as np
import pytest

from ltv_tasks.value.causal.offsets import fit_offsets, measure_noise_variance

OFFSETS = np.array([0, 0.5, -0.3, 0.2])
AUCTION_COUNT = 3000


def test_offsets_are_recovered_although_items_are_offered_to_different_users(regression_factory):
    rng = np.random.default_rng(0)
    # Auction type k offers the items k and k + 1, and has a level of 2k.
    auction_types = rng.integers(3, size=AUCTION_COUNT)
    items = (auction_types[:, None] + [0, 1]).ravel()
    auction_index = np.arange(AUCTION_COUNT).repeat(2)
    log_values = 2 * auction_types[auction_index] + OFFSETS[items] + rng.normal(0, 0.1, len(items))
    log_values[::7] = np.nan
    regression, inputs = regression_factory(items, auction_index)
    effect = fit_offsets(regression, inputs, log_values, auction_index, has_interactions=False)
    offsets = effect.main[inputs.item_rows]
    assert offsets - offsets[items == 0][0] == pytest.approx(OFFSETS[items], abs=0.03)
    assert measure_noise_variance(log_values - offsets, auction_index) == pytest.approx(0.1**2, rel=0.1)
