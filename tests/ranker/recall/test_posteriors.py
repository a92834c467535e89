from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.recall.posteriors import Posteriors
from ltv_tasks import Bandit

ITEM_IDS = [f"{number:02}" for number in range(30)]


@pytest.fixture
def bandit():
    bandit = Bandit(pa.table({"item_id": ITEM_IDS}), seed=5)
    bandit.update(ITEM_IDS, [2000] * 30, np.arange(1, 31) * 10)
    return bandit


@pytest.fixture
def posteriors(bandit, tmp_path):
    sampler = bandit.fit_posteriors().create_sampler()
    Posteriors.save(tmp_path, bandit.posteriors(), sampler, "click", unknown_item_prior=(3, 97))
    return Posteriors.load(SimpleNamespace(directory=tmp_path, version="v000001"))


def test_the_ranker_recalls_what_the_bandit_would(bandit, posteriors):
    rng = np.random.default_rng(5)
    assert [posteriors.recall(10, rng) for _ in range(50)] == [bandit.top(10) for _ in range(50)]


def test_only_eligible_items_are_recalled_and_each_once(posteriors):
    rng = np.random.default_rng(0)
    assert posteriors.recall(9, rng, ["00", "20", "new", "20"]) == ["20", "new", "00"]
    assert posteriors.recall(3, rng, []) == []


def test_a_draw_is_unbiased_and_an_unknown_item_gets_the_prior(posteriors):
    draws = posteriors.draw_rates(pa.array(["19", "new"] * 5000), np.random.default_rng(0)).reshape(-1, 2)
    assert draws.mean(axis=0) == pytest.approx([0.1, 0.03], rel=0.03)
    assert draws[:, 1].std() == pytest.approx((0.03 * 0.97 / 101) ** 0.5, rel=0.05)


def test_eligible_ids_are_looked_up_as_the_loader_stores_them(posteriors):
    rng = np.random.default_rng(0)
    assert posteriors.recall(1, rng, ["10", "29.0"]) == ["29.0"]
    assert posteriors.recall(1, rng, [10.0, 29.0]) == ["29"]
