import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from ltv_tasks.value.models.weights_format import map_weights

BODY_KEYS = {
    "body.state.linear.weight",
    "body.state.linear.bias",
    "body.state.vectors",
    "body.item.linear.weight",
    "body.item.linear.bias",
    "body.item.vectors",
    "body.action.weight",
    "body.history.by_place",
    "body.history.by_facts",
    "body.history_weight",
    "body.layers.0.weight",
    "body.layers.0.bias",
}
POISSON_KEYS = BODY_KEYS | {"whole.weight", "whole.bias", "part.weight", "part.bias", "offset"}
FORMAT_1_KEYS = {
    "parts": {"today": POISSON_KEYS | {"trust"}, "later": POISSON_KEYS},
    "paper": {"sarsa": BODY_KEYS | {"head.weight", "head.bias", "mean", "scale"}},
}


@pytest.mark.parametrize("method", FORMAT_1_KEYS)
def test_weights_round_trip_under_the_keys_of_format_1(model_factory, tmp_path, method):
    model = model_factory(method=method)
    model.save_weights(tmp_path)
    expected_keys = {f"{network}.{key}" for network, keys in FORMAT_1_KEYS[method].items() for key in keys}
    assert load_file(tmp_path / "weights.safetensors").keys() == expected_keys
    restored_model = model_factory(method=method, seed=1)
    restored_model.load_weights(tmp_path)
    torch.testing.assert_close(restored_model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_parameter_without_a_stored_key_is_an_error(model_factory):
    model = model_factory()
    model.networks["later"].body.gain = nn.Parameter(torch.ones(1))
    with pytest.raises(KeyError, match=r"FutureValueModel\.body\.gain has no stored key"):
        map_weights(model.networks)


@pytest.mark.parametrize("settings", [{"method": "paper"}, {"hidden": [8, 1]}])
def test_loading_the_weights_of_another_architecture_is_an_error(model_factory, tmp_path, settings):
    model_factory(**settings).save_weights(tmp_path)
    with pytest.raises(ValueError, match=r"today\.whole\.weight"):
        model_factory().load_weights(tmp_path)
