"""The throughput of SARSA on 64 + 32 inputs, 256 × 256, in batches of 4,096, on random tuples.

The pipeline's time covers the whole training: sampling, targets, validation and the calibration of the output bias.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from benchmarks.speed.measuring import ROUND_COUNT, ResultRow, call_in_subprocess
from ltv_ranker.features.encoders import NumberEncoder, TableEncoder
from ltv_ranker.features.pipeline import FeatureEncoding, FeaturePipeline
from ltv_ranker.features.recent_events import HistoryWindow
from ltv_tasks.settings import Settings
from ltv_tasks.settings.value import ValueSettings
from ltv_tasks.value.data.replay_buffer import SHARD_STEPS, Shard, write_shard
from ltv_tasks.value.models.q_model import QModel
from ltv_tasks.value.models.weights_format import SARSA_KEY
from ltv_tasks.value.training import early_stopping
from ltv_tasks.value.training.fitting import fit_networks

STATE_WIDTH = 64
ACTION_WIDTH = 32
ITEM_COUNT = 2000
HIDDEN_WIDTHS = [256, 256]
BATCH_SIZE = 4096
VALIDATION_STEPS = 20_000
WARM_UP_UPDATES = 100
# The name, the function in peers.training, and the number of updates to time.
PEER_TRAININGS = (("d3rlpy FQE", "measure_fqe_rate", 200), ("a plain fp32 torch loop", "measure_plain_loop_rate", 600))


def write_buffer(directory: Path, shard_count: int) -> None:
    """Write a validation shard and `shard_count` training shards. Several are evicted from the page cache."""
    rng = np.random.default_rng(0)
    step_counts = {"validation": VALIDATION_STEPS} | {f"shard-{index}": SHARD_STEPS for index in range(shard_count)}
    for name, step_count in step_counts.items():
        write_shard(directory / name, _generate_columns(rng, step_count))
        if shard_count > 1:
            _evict_from_page_cache(directory / name)


def measure_throughput(directory: str, update_count: int) -> float:
    """Train for `update_count` updates on the buffer in `directory`, and return the tuples per second."""
    features = _create_feature_pipeline()
    _time_training(features, Path(directory), WARM_UP_UPDATES)  # the peers warm up too
    return update_count * BATCH_SIZE / _time_training(features, Path(directory), update_count)


def measure_training() -> Iterator[ResultRow]:
    """Compare the median throughput with that of each peer, on one shard in memory."""
    usages = []
    peer_rates = defaultdict(list)
    with TemporaryDirectory() as directory:
        write_buffer(Path(directory), 1)
        for _ in range(ROUND_COUNT):
            usages.append(call_in_subprocess("speed.training.measure_throughput", directory, 5000))
            for name, function, update_count in PEER_TRAININGS:
                arguments = (STATE_WIDTH, ACTION_WIDTH, HIDDEN_WIDTHS, BATCH_SIZE, update_count)
                peer_rates[name].append(call_in_subprocess(f"peers.training.{function}", *arguments).result)
    rate = median(usage.result for usage in usages)
    for name, rates in peer_rates.items():
        yield ResultRow("Training", rate, "tuples/s", name, median(rates), usages[0].peak_gb)


def measure_streamed_training() -> Iterator[ResultRow]:
    """Compare the throughput on 50 shards from the disk with that on one shard in memory."""
    usages = []
    for shard_count, update_count in ((50, 10_000), (1, 5000)):
        with TemporaryDirectory() as directory:
            write_buffer(Path(directory), shard_count)
            usages.append(call_in_subprocess("speed.training.measure_throughput", directory, update_count))
    large, small = usages
    yield ResultRow(
        "Training on 50M tuples from disk", large.result, "tuples/s", "1M in memory", small.result, large.peak_gb
    )


def _generate_columns(rng: np.random.Generator, step_count: int) -> Shard:
    is_terminal = rng.random(step_count) < 0.1
    is_terminal[-1] = True
    return {
        "numbers": rng.standard_normal((step_count, STATE_WIDTH), np.float32),
        "codes": np.zeros((step_count, 1), np.int32),
        "item": rng.integers(ITEM_COUNT, size=step_count, dtype=np.int32),
        "log_ecvr": np.zeros(step_count, np.float32),
        "recent_item": np.zeros((step_count, 1), np.int32),
        "recent_facts": np.zeros((step_count, 1, 3), np.int8),
        "in_groups": np.ones(step_count, bool),
        "reward": (rng.random(step_count) < 0.05).astype(np.int8),
        "tau": rng.integers(4, size=step_count, dtype=np.int8),
        "terminal": is_terminal,
    }


def _evict_from_page_cache(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _create_feature_pipeline() -> FeaturePipeline:
    number = NumberEncoder(name="x", knots=[0], scores=[0], has_missing_indicator=False)
    encoding = FeatureEncoding(
        state=TableEncoder(numbers=[number] * STATE_WIDTH, categories=[]),
        item=TableEncoder(numbers=[number] * ACTION_WIDTH, categories=[]),
        window=HistoryWindow(event_count=0, day_count=15, lag_days=1),
        log_ecvr=(0, 0, 0),
        required=[],
    )
    item_numbers = np.random.default_rng(0).standard_normal((ITEM_COUNT, ACTION_WIDTH), np.float32)
    return FeaturePipeline(encoding, pa.table({}), item_numbers, np.zeros((ITEM_COUNT, 1), np.int32))


def _time_training(features: FeaturePipeline, directory: Path, update_count: int) -> float:
    settings = ValueSettings(method="paper", hidden=HIDDEN_WIDTHS, batch_size=BATCH_SIZE, updates=update_count)
    model = QModel(features, Settings(value=settings), delay_count=1)
    shards = sorted(directory.glob("shard-*"))
    start_time = time.perf_counter()
    # The validation loss cannot improve on random tuples, so training would stop early.
    with patch.object(early_stopping, "GRACE_PERIODS", update_count):
        histories = fit_networks(model, shards, directory / "validation", is_cold_start=True)
    assert not histories[SARSA_KEY].diverged
    return time.perf_counter() - start_time
