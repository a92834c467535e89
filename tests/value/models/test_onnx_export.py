import numpy as np
import pytest
import torch

from ltv_ranker.value.scorer import QScorer
from ltv_tasks.value.models.onnx_export import export_onnx


def generate_steps(encoding, state_count, candidate_count):
    rng = np.random.default_rng(0)
    history_shape = (state_count, max(encoding.window.event_count, 1))
    log_ecvr = rng.standard_normal(candidate_count, np.float32)
    log_ecvr[1::2] = np.nan
    return {
        "numbers": rng.standard_normal((state_count, len(encoding.state.number_names)), np.float32),
        "codes": rng.integers(len(encoding.state.code_names) + 1, size=(state_count, 1), dtype=np.int32),
        "item": rng.integers(10, size=candidate_count, dtype=np.int32),
        "log_ecvr": log_ecvr,
        "recent_item": rng.integers(10, size=history_shape, dtype=np.int32),
        "recent_facts": rng.integers(2, size=(*history_shape, 3), dtype=np.int8),
    }


@pytest.mark.parametrize(
    "options", [{"method": "parts"}, {"method": "paper", "event_count": 0, "columns": {"x": [1, 2]}}]
)
def test_the_graph_equals_the_model_at_any_batch_size_and_with_a_shared_state(model_factory, tmp_path, options):
    model = model_factory(**options)
    features = model.features
    features.save(tmp_path)
    export_onnx(model, features.build_inputs(generate_steps(features.encoding, 1, 1)), tmp_path)
    scorer = QScorer.load(tmp_path)
    for state_count, candidate_count in [(1, 1), (1, 2), (2, 2), (1, 100), (100, 100)]:
        steps = generate_steps(features.encoding, state_count, candidate_count)
        with torch.no_grad():
            expected = torch.stack(model(*map(torch.tensor, features.build_inputs(steps)))).numpy()
        assert expected[0].all()
        np.testing.assert_allclose(scorer.compute_q(steps, np.zeros(candidate_count, int)), expected, rtol=1e-5)
    assert b"q_model.py" not in (tmp_path / "network.onnx").read_bytes()
