import pytest

from ltv_tasks.value.models.weights_format import map_weights
from ltv_tasks.value.training.optimizer import create_optimizer


def test_matrices_and_category_vectors_have_their_own_weight_decay(model_factory):
    model = model_factory()
    groups = create_optimizer(model.networks["today"], learning_rate=0.01, step_count=50).param_groups
    decays = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    decays_by_key = {key: decays[tensor] for key, tensor in map_weights(model.networks).items() if decays.get(tensor)}
    assert decays_by_key == pytest.approx(
        {
            "today.body.state.vectors": 2,
            "today.body.item.vectors": 2,
            "today.body.state.linear.weight": 0.1,
            "today.body.item.linear.weight": 0.1,
            "today.body.action.weight": 0.1,
            "today.body.history_weight": 0.1,
            "today.body.layers.0.weight": 0.1,
            "today.whole.weight": 0.1,
            "today.part.weight": 0.1,
        }
    )
    assert decays.keys() == set(model.networks["today"].parameters())
