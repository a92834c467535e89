import numpy as np
import pytest

from ltv_tasks.value.data.replay_buffer import ReplayBuffer, read_steps, write_shard


def generate_inputs(step_count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "numbers": rng.uniform(-5, 5, (step_count, 3 + seed)).astype(np.float32),
        "codes": rng.integers(2**31, size=(step_count, 2), dtype=np.int32),
        "item": rng.integers(2**31, size=step_count, dtype=np.int32),
        "log_ecvr": np.where(rng.random(step_count) < 0.3, np.nan, rng.normal(size=step_count)).astype(np.float32),
        "recent_item": rng.integers(2**31, size=(step_count, 1 + seed), dtype=np.int32),
        "recent_facts": rng.integers(127, size=(step_count, 1 + seed, 3), dtype=np.int8),
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rows", [[7, 0, 7, 19], [3], []])
def test_inputs_round_trip_through_a_shard(tmp_path, seed, rows):
    inputs = generate_inputs(20, seed)
    write_shard(tmp_path / "shard", {**inputs, "in_groups": np.ones(20, bool)})
    steps = read_steps(tmp_path / "shard", lambda shard: True).select_rows(np.array(rows, np.int32))
    for name, values in steps.read_inputs().items():
        tolerance = 0.002 if name == "numbers" else 0
        np.testing.assert_allclose(values, inputs[name][rows], rtol=0, atol=tolerance, strict=True)
    assert steps["has_ecvr"].tolist() == np.isfinite(inputs["log_ecvr"][rows]).tolist()


def test_every_usable_step_is_sampled_equally_often_in_random_order(tmp_path):
    for shard_index in range(3):
        step_ids = np.arange(100) + 100 * shard_index
        columns = {**generate_inputs(100), "step_id": step_ids, "in_groups": step_ids % 10 > 0}
        write_shard(tmp_path / str(shard_index), columns)
    buffer = ReplayBuffer.open_shards(sorted(tmp_path.iterdir()), lambda shard: shard["step_id"] % 10 > 1)
    samples = buffer.iterate_samples(32, seed=0)
    sampled_ids = np.concatenate([next(samples)["step_id"] for _ in range(30)])
    assert buffer.step_count == 240
    assert np.bincount(sampled_ids).tolist() == [4 if step_id % 10 > 1 else 0 for step_id in range(300)]
    assert abs(np.corrcoef(sampled_ids[:-1] % 100, sampled_ids[1:] % 100)[0, 1]) < 0.15
