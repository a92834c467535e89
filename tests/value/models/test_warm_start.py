import pytest
import torch

from ltv_tasks.value.models.weights_format import map_weights


def save_champion(model, directory):
    model.save_weights(directory)
    model.features.save(directory)


def test_features_and_categories_are_matched_by_name(model_factory, tmp_path):
    champion = model_factory({"x": [1, 2], "y": [1, 2], "city": ["b", "c"]})
    save_champion(champion, tmp_path)
    model = model_factory({"w": [1, 2], "y": [1, 2], "city": ["a", "b"]}, seed=1)
    assert model.try_warm_start(tmp_path)
    expected = {key: tensor.detach().clone() for key, tensor in map_weights(champion.networks).items()}
    for prefix in ("today.body.state", "today.body.item", "later.body.state", "later.body.item"):
        expected[f"{prefix}.linear.weight"][:, 0] = 0  # w is new
        vectors = expected[f"{prefix}.vectors"]
        vectors[1] = vectors[0]  # b has another code
        vectors[0] = 0  # a is new
    torch.testing.assert_close(map_weights(model.networks), expected, rtol=0, atol=0)


@pytest.mark.parametrize("settings", [{"hidden": [16, 4]}, {"hidden": [8]}, {"method": "paper"}, {"event_count": 0}])
def test_another_architecture_gives_a_cold_start(model_factory, tmp_path, settings):
    save_champion(model_factory(**settings), tmp_path)
    assert not model_factory().try_warm_start(tmp_path)


def test_non_finite_weights_give_a_cold_start(model_factory, tmp_path):
    champion = model_factory()
    champion.networks["later"].log_offsets[0, 0] = torch.nan
    save_champion(champion, tmp_path)
    assert not model_factory().try_warm_start(tmp_path)
