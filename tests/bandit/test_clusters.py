from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

from ltv_tasks import Bandit
from ltv_tasks.bandit import clusters
from ltv_tasks.settings.bandit import BanditSettings


def create_items(item_count=240, first_id=0):
    """Items of four kinds in turn, each kind ten times as expensive as the previous one."""
    rng = np.random.default_rng(first_id)
    kinds = np.arange(item_count) % 4
    prices = pa.array(10.0**kinds * rng.uniform(1, 2, item_count), mask=rng.random(item_count) < 0.02)
    ids = [f"{first_id + index:05}" for index in range(item_count)]
    return pa.table({"item_id": ids, "kind": kinds.astype(str), "price": prices})


def group_rows(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))


@pytest.mark.parametrize("algorithm", ["hdbscan", "dbscan"])
def test_clusters_match_the_kinds_in_any_row_order(algorithm):
    items = create_items()
    settings = BanditSettings(clustering=algorithm)
    labels = Bandit(items, settings=settings).catalog.clusters
    assert group_rows(labels) == group_rows(np.arange(240) % 4)
    shuffled = items.take(np.random.default_rng(0).permutation(240))
    assert (Bandit(shuffled, settings=settings).catalog.clusters == labels).all()


def test_identical_items_share_a_cluster():
    labels = Bandit(create_items().drop_columns("price")).catalog.clusters
    assert group_rows(labels) == group_rows(np.arange(240) % 4)


def test_items_outside_the_sample_join_a_cluster_of_their_kind(monkeypatch):
    monkeypatch.setattr(clusters, "SAMPLE_POINTS", 200)
    groups = group_rows(Bandit(create_items(2000)).catalog.clusters)
    assert len(groups) < 12
    assert all(len({row % 4 for row in rows}) == 1 for rows in groups)


def test_clusters_are_refitted_only_when_new_items_exceed_a_quarter(monkeypatch):
    bandit = Bandit(create_items())
    initial_labels = bandit.catalog.clusters
    fit_spy = Mock(wraps=clusters._fit_density_labels)
    monkeypatch.setattr(clusters, "_fit_density_labels", fit_spy)
    bandit.add(create_items(60, first_id=1000))
    assert (bandit.catalog.clusters == np.append(initial_labels, initial_labels[:60])).all()
    assert fit_spy.call_count == 0
    bandit.add(create_items(60, first_id=2000))
    assert group_rows(bandit.catalog.clusters) == group_rows(np.arange(360) % 4)
    assert fit_spy.call_count == 1


def test_clusters_merge_until_each_has_min_hot_items():
    bandit = Bandit(create_items(), "sharing")
    assert set(bandit.posteriors()["cluster"].to_pylist()) == {0}
    hot_rows = [0, 4, 8, 3, 7, 11, 1]  # three of kind 0, three of kind 3 and one of kind 1
    bandit.update([f"{row:05}" for row in hot_rows], [500] * 7, [20] * 7)
    assert group_rows(bandit.posteriors()["cluster"].to_numpy()) == group_rows(np.arange(240) % 4 // 2)
