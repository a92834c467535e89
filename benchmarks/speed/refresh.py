"""A bandit's refresh and its clustering, on the simulated shop."""

import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.speed.measuring import ResultRow, call_in_subprocess
from ltv_tasks.bandit.catalog import Catalog
from ltv_tasks.bandit.policy import Bandit
from ltv_tasks.settings.bandit import BanditSettings
from ltv_tasks.simulation.catalog import SimulatedShop

EMBEDDING_WIDTH = 384
SHOWN_ITEM_STRIDE = 5  # every fifth item has been shown
IMPRESSIONS_PER_ITEM = 100
PEER_ITEM_COUNT = 2000
PAPER_ITEM_COUNT = 148_824  # the size of the catalog in Huang et al. (2024)
EMBEDDING_BLOCK_COUNT = 100


def create_items_and_clicks(item_count: int) -> tuple[pa.Table, np.ndarray]:
    """Return `item_count` items, and the clicks of the shown ones."""
    is_large = item_count > PAPER_ITEM_COUNT
    shop = SimulatedShop(size=item_count, embedding_width=1 if is_large else EMBEDDING_WIDTH)
    items, appeals = shop.create_items()
    if is_large:
        # The embeddings are generated in blocks, so that the peak memory is the bandit's and not the generator's.
        blocks = []
        for seed in range(EMBEDDING_BLOCK_COUNT):
            block_shop = SimulatedShop(item_count // EMBEDDING_BLOCK_COUNT, embedding_width=EMBEDDING_WIDTH, seed=seed)
            block_items, _ = block_shop.create_items()
            blocks.append(block_items["embedding"].chunk(0))
        items = items.drop_columns("embedding").append_column("embedding", pa.chunked_array(blocks))
    rates = shop.compute_rates(appeals, 0)[::SHOWN_ITEM_STRIDE]
    return items, np.random.default_rng(0).binomial(IMPRESSIONS_PER_ITEM, rates)


def time_refreshes(item_count: int) -> list[float]:
    """Return the seconds from counts to posteriors of `item_count` items: fitting the clusters, then reusing them."""
    import_module("hdbscan")  # keeps the import out of the measurement
    items, clicks = create_items_and_clicks(item_count)
    shown_ids = items["item_id"][::SHOWN_ITEM_STRIDE]
    clusters = None
    seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        bandit = Bandit(items, clusters=clusters)
        bandit.update(shown_ids, np.full(len(clicks), IMPRESSIONS_PER_ITEM), clicks)
        bandit.posteriors()
        seconds.append(time.perf_counter() - start_time)
        clusters = bandit.catalog.get_cluster_table()
        del bandit
    return seconds


def measure_refresh() -> Iterator[ResultRow]:
    """Yield the seconds of a first and of an hourly refresh, for three sizes. The peer runs on the smallest."""
    items, clicks = create_items_and_clicks(PEER_ITEM_COUNT)
    with TemporaryDirectory() as directory:
        path = Path(directory, "shop.npz")
        np.savez(path, vectors=np.stack(items["embedding"].to_numpy()), clicks=clicks)
        peer_seconds = call_in_subprocess(
            "peers.bandit.time_warm_start", path, IMPRESSIONS_PER_ITEM, SHOWN_ITEM_STRIDE
        ).result
    for item_count in (PEER_ITEM_COUNT, PAPER_ITEM_COUNT, 1_500_000):
        usage = call_in_subprocess("speed.refresh.time_refreshes", item_count)
        for kind, seconds in zip(("First", "Hourly"), usage.result, strict=True):
            stage = f"{kind} refresh, {item_count:,} items"
            if item_count == PEER_ITEM_COUNT:
                yield ResultRow(stage, seconds, "s", "MABWiser `warm_start`", peer_seconds, usage.peak_gb)
            else:
                yield ResultRow(stage, seconds, "s", peak_gb=usage.peak_gb)


def measure_clustering() -> Iterator[ResultRow]:
    """Yield the seconds of clustering. The pipeline's time includes computing the points, which the peer is given."""
    import_module("hdbscan")  # keeps the import out of the measurement
    settings = BanditSettings()
    items, _ = SimulatedShop(size=PAPER_ITEM_COUNT, embedding_width=1).create_items()
    start_time = time.perf_counter()
    catalog = Catalog(items, settings)
    catalog.get_cluster_table()
    seconds = time.perf_counter() - start_time
    with TemporaryDirectory() as directory:
        path = Path(directory, "points.npy")
        np.save(path, catalog.points)
        peer_seconds = call_in_subprocess("peers.bandit.time_clustering", path, settings.min_cluster_size).result
    yield ResultRow(f"Clustering {PAPER_ITEM_COUNT:,} items", seconds, "s", "hdbscan on all points", peer_seconds)
