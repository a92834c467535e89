from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.special import expit

from ltv_tasks import Bandit

ITEM_COUNT = 3000
IDS = np.array([f"{index:04}" for index in range(ITEM_COUNT)])


@pytest.fixture(scope="module")
def fitted_catalog():
    """Text, brand and price matter, and two other columns do not. The last third of the items has no impressions."""
    rng = np.random.default_rng(0)
    text = rng.normal(size=(ITEM_COUNT, 8))
    brand = rng.integers(30, size=ITEM_COUNT)
    price = rng.normal(size=ITEM_COUNT)
    means = expit(-3 + 0.4 * text[:, 0] + rng.normal(0, 0.4, 30)[brand] - 0.2 * price)
    rates = rng.beta(300 * means, 300 * (1 - means))
    columns = {"brand": brand.astype(str), "price": np.exp(price), "embedding": text.tolist()}
    noise = {"colour": rng.integers(10, size=ITEM_COUNT).astype(str), "weight": rng.random(ITEM_COUNT)}
    bandit = Bandit(pa.table({"item_id": IDS, **columns, **noise}))
    bandit.update(IDS[:2000], np.full(2000, 200), rng.binomial(200, rates[:2000]))
    return SimpleNamespace(bandit=bandit, true_means=means, true_rates=rates, brands=brand)


def test_the_prior_of_unshown_items_is_near_the_true_mean(fitted_catalog):
    prior_means = fitted_catalog.bandit.posteriors()["prior_mean"].to_numpy()
    assert np.abs(np.log(prior_means / fitted_catalog.true_means))[2000:].mean() < 0.1
    assert fitted_catalog.bandit.fit_posteriors().prior.strength == pytest.approx(300, rel=0.25)


def test_posterior_intervals_cover_the_true_rates(fitted_catalog):
    table = fitted_catalog.bandit.posteriors()
    is_covered = np.abs(stats.beta.cdf(fitted_catalog.true_rates, table["alpha"], table["beta"]) - 0.5) < 0.45
    assert is_covered[:2000].mean() == pytest.approx(0.9, abs=0.04)
    assert is_covered[2000:].mean() == pytest.approx(0.9, abs=0.05)


def test_the_variance_of_an_uninformative_column_shrinks(fitted_catalog):
    bandit = fitted_catalog.bandit
    names = [name for name, _ in bandit.catalog.design.groups]
    variances = dict(zip(names, bandit.fit_posteriors().prior.group_variances, strict=True))
    assert variances["brand"] > 0.05
    assert max(variances["colour"], variances["weight"]) < 0.004


def test_the_neighbours_of_a_cold_item_are_similar_shown_items(fitted_catalog):
    pairs = fitted_catalog.bandit.neighbours(IDS[2900:], count=3)
    items, neighbours = (np.array(pairs[name].to_pylist(), int) for name in ("item_id", "neighbour_id"))
    assert len(pairs) == 300
    assert (neighbours < 2000).all()
    assert (fitted_catalog.brands[items] == fitted_catalog.brands[neighbours]).mean() > 0.5


def test_stopping_items_with_few_early_clicks_does_not_bias_the_prior():
    rng = np.random.default_rng(1)
    rates = rng.beta(5, 95, ITEM_COUNT)
    bandit = Bandit(pa.table({"item_id": IDS}))
    early_clicks = rng.binomial(20, rates)
    later_impressions = np.where(early_clicks > 1, 1000, 0)
    clicks = early_clicks + rng.binomial(later_impressions, rates)
    bandit.update(IDS, 20 + later_impressions, clicks)
    assert (clicks / (20 + later_impressions)).mean() < 0.04 < 0.06 < clicks.sum() / (20 + later_impressions).sum()
    assert bandit.posteriors()["prior_mean"][0].as_py() == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_extreme_counts_give_proper_posteriors_near_the_true_rates(seed):
    rng = np.random.default_rng(seed)
    size = 40
    columns = {"kind": rng.integers(4, size=size).astype(str), "embedding": rng.normal(size=(size, 20)).tolist()}
    bandit = Bandit(pa.table({"item_id": IDS[:size], **columns}))
    impressions = rng.choice([0, 1, 30, 10**4, 10**9], size)
    rates = rng.choice(rng.choice([0, 1e-6, 1e-3, 0.05, 0.9, 1], 3), size)
    bandit.update(IDS[:size], impressions, rng.binomial(impressions, rates))
    alpha, beta = (bandit.posteriors()[name].to_numpy() for name in ("alpha", "beta"))
    assert (np.isfinite(alpha + beta) & (alpha > 0) & (beta > 0)).all()
    np.testing.assert_allclose((alpha / (alpha + beta))[impressions >= 10**4], rates[impressions >= 10**4], atol=0.02)
