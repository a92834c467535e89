"""Further embeddings, such as those of images, in the bandit's prior."""

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks import Bandit


@pytest.mark.parametrize("method", ["learned", "sharing"])
def test_an_image_embedding_informs_the_prior_of_a_cold_item(method):
    rng = np.random.default_rng(0)
    is_good = np.arange(100) % 2 == 0
    images = np.column_stack([is_good, ~is_good]) + rng.normal(0, 0.05, (100, 2))
    item_ids = [f"{index:03}" for index in range(100)]
    items = {
        "item_id": item_ids,
        "embedding": rng.normal(size=(100, 30)).tolist(),
        "embedding_image": [None, *images[1:].tolist()],
        "embedding_model": ["v1"] * 100,
    }
    bandit = Bandit(pa.table(items), method)
    bandit.update(item_ids[:80], [2000] * 80, rng.binomial(2000, np.where(is_good[:80], 0.1, 0.05)))
    cold_items = bandit.posteriors()[80:].to_pandas()
    means = cold_items.alpha / (cold_items.alpha + cold_items.beta)
    assert means[::2].min() > 1.3 * means[1::2].max()


def test_embeddings_of_different_lengths_raise_with_the_column_name():
    with pytest.raises(InvalidInputError, match="`embedding_image` column must hold lists of numbers of one length"):
        Bandit(pa.table({"item_id": ["a", "b"], "embedding_image": [[1.0], [1.0, 2.0]]}))
