import numpy as np
import pyarrow as pa
import pytest

from ltv_tasks import Bandit
from ltv_tasks.settings.bandit import BanditSettings


def compute_reference_posteriors(alpha, beta, embeddings, clusters, zeta):
    """Equations 3 to 5 term by term, with the Beta variance, hot donors and no negative similarity."""
    posteriors = []
    for i in range(len(alpha)):
        numerator = 0.0
        denominator = 0.0
        for j in range(len(alpha)):
            if alpha[j] + beta[j] < zeta:
                continue
            cosine = embeddings[i] @ embeddings[j] / np.linalg.norm(embeddings[i]) / np.linalg.norm(embeddings[j])
            similarity = (clusters[i] == clusters[j]) * max(cosine, 0)
            mu = alpha[j] / (alpha[j] + beta[j])
            sigma = alpha[j] * beta[j] / ((alpha[j] + beta[j]) ** 2 * (1 + alpha[j] + beta[j]))
            numerator += similarity * mu / sigma
            denominator += similarity / sigma
        total = alpha[i] + beta[i]
        new_alpha = numerator / denominator * total if total < zeta and denominator else alpha[i]
        posteriors.append((new_alpha, total - new_alpha))
    return posteriors


@pytest.mark.parametrize("seed", range(4))
def test_sharing_equals_the_equations(seed):
    rng = np.random.default_rng(seed)
    ids = [f"{index:02}" for index in range(60)]
    embeddings = rng.normal(size=(60, 3))
    kinds = np.arange(60) % 3
    impressions = rng.choice([0, 5, 47, 48, 900], 60)
    clicks = rng.binomial(impressions, rng.uniform(0, 0.3, 60))
    items = pa.table({"item_id": ids, "kind": kinds.astype(str), "embedding": embeddings.tolist()})
    bandit = Bandit(items, "sharing", settings=BanditSettings(hot_impressions=50))
    bandit.update(ids, impressions, clicks)
    bandit.top(5)  # shared values must not be written to the counts
    table = bandit.posteriors()
    expected = compute_reference_posteriors(1 + clicks, 1 + impressions - clicks, embeddings, kinds, zeta=50)
    np.testing.assert_allclose(np.column_stack([table["alpha"], table["beta"]]), expected, rtol=1e-4)


def test_without_a_hot_item_sharing_is_plain_thompson_sampling():
    bandit = Bandit(pa.table({"item_id": ["a", "b"]}), "sharing")
    bandit.update(["a"], [10], [3])
    assert bandit.posteriors()["alpha"].to_pylist() == pytest.approx([4, 1])


def test_an_item_without_an_embedding_weights_all_hot_items_by_their_precision():
    items = pa.table({"item_id": ["a", "b", "cold"], "embedding": [[1.0, 0.0], [0.0, 1.0], None]})
    bandit = Bandit(items, "sharing")
    bandit.update(["a", "b"], [998, 998], [199, 799])
    assert bandit.posteriors()["prior_mean"][2].as_py() == pytest.approx(0.5)
    assert bandit.neighbours(["cold"])["share"].to_pylist() == pytest.approx([0.5, 0.5])
