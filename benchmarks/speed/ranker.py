"""Time Ranker.rank on auctions of 100 candidates, beside the same network in eager torch, and over HTTP.

Ranker.rank: an Arrow table in and out. It validates the request, looks up the user and the items as of now, encodes,
    runs the network, and returns every row with its Q, score, price and propensity.
EagerRanker.select_winner: a DataFrame in, the winner's row out. Users and items are encoded beforehand, so its joins
    are index lookups. It encodes the request's features and runs the network. It validates nothing and sets no price.
EagerRanker.compute_q: the network alone, on tensors built beforehand.

Each runs on one thread. They alternate in blocks, so that a change in the machine's load affects all alike.
"""

import asyncio
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file

from benchmarks.speed.measuring import LTV_EXECUTABLE, ResultRow
from ltv_ranker.artifacts.value_format import USER_FEATURES_FILE, USER_STATES_FILE, WEIGHTS_FILE
from ltv_ranker.features.encoders import NumberEncoder
from ltv_ranker.ranker import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import run_pipeline
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.settings import Settings
from ltv_tasks.simulation.marketplace import simulate
from ltv_tasks.value.models.q_model import QModel

CANDIDATE_COUNT = 100
AUCTION_COUNT = 1500
BLOCK_AUCTIONS = 100
CONNECTION_COUNTS = (1, 8)
PERCENTILES = (50, 99)
HTTP_TIMEOUT_SECONDS = 60
REQUEST_FEATURES = ["user_segment", "user_loyalty", "context_surface"]


class EagerRanker:
    """A hand-written baseline around the network of `ranker`, trained with `settings` and stored in `directory`."""

    def __init__(self, ranker: Ranker, settings: Settings, directory: Path) -> None:
        assert ranker.model
        features = ranker.model.scorer.features
        self.alpha = ranker.model.weights.alpha
        self.beta = ranker.model.weights.beta
        self.encoding = features.encoding
        delay_count = load_file(directory / WEIGHTS_FILE)["today.offset"].shape[1]
        self.network = QModel(features, settings, delay_count).eval()
        self.network.load_weights(directory)
        known_user_ids = {
            user_id
            for name in (USER_STATES_FILE, USER_FEATURES_FILE)
            for user_id in pq.read_table(directory / name)["user_id"].to_pylist()
        }
        # An id that is not found gets the last row, which is that of an unknown user.
        user_ids = pa.array([*sorted(known_user_ids - {None}), None])
        item_ids = features.catalog["item_id"].unique()
        now = np.datetime64("now", "us")
        user_columns = {"user_id": user_ids, "item_id": user_ids}
        self.states = ranker.model.user_states.encode(user_columns, np.full(len(user_ids), now))
        self.user_index = pd.Index(user_ids.to_pylist()[:-1], object)
        self.item_index = pd.Index(item_ids.to_pylist(), object)
        self.item_rows = features.find_item_rows(item_ids, np.full(len(item_ids), now))
        self.item_features = (features.item_numbers, features.item_codes)
        state = self.encoding.state
        self.interpolations = [
            (encoder.name, state.number_names.index(encoder.name), np.array(encoder.knots), np.array(encoder.scores))
            for encoder in state.numbers
            if encoder.name in REQUEST_FEATURES and isinstance(encoder, NumberEncoder)
        ]
        self.vocabularies = [
            (
                encoder.name,
                column,
                {value: state.code_names.index((encoder.name, value)) + 1 for value in encoder.values},
            )
            for column, encoder in enumerate(state.categories)
            if encoder.name in REQUEST_FEATURES
        ]

    def build_inputs(self, frame: pd.DataFrame) -> list[torch.Tensor]:
        """Join and encode the candidates in `frame`."""
        user_rows = self.user_index.get_indexer(frame["user_id"])
        numbers = self.states["numbers"][user_rows]
        codes = self.states["codes"][user_rows]
        for name, column, knots, scores in self.interpolations:
            numbers[:, column] = np.interp(frame[name].to_numpy(), knots, scores)
        for name, column, vocabulary in self.vocabularies:
            codes[:, column] = [vocabulary.get(value, 0) for value in frame[name].tolist()]
        lowest, mean, highest = self.encoding.log_ecvr
        log_ecvr = (np.log(frame["ecvr"].to_numpy()).clip(lowest, highest) - mean).astype(np.float32)
        item_rows = self.item_rows[self.item_index.get_indexer(frame["item_id"])]
        history = (self.states["recent_item"][user_rows], self.states["recent_facts"][user_rows])
        arrays = (numbers, codes, item_rows, log_ecvr, *history, *self.item_features)
        return [torch.from_numpy(values) for values in arrays]

    def compute_q(self, inputs: list[torch.Tensor]) -> list[np.ndarray]:
        """Run the network on `inputs`, and return Q and its immediate part."""
        with torch.inference_mode():
            return [output.numpy() for output in self.network(*inputs)]

    def select_winner(self, frame: pd.DataFrame) -> int:
        """Return the row of `frame` with the highest score."""
        base_score = frame["bid"].to_numpy() * frame["ecvr"].to_numpy()
        q, immediate = self.compute_q(self.build_inputs(frame))
        return int(((1 - self.alpha) * base_score + self.alpha * (q - (1 - self.beta) * immediate)).argmax())


def generate_auctions(home: Path, item_ids: list[str]) -> list[pa.Table]:
    """Offer random `item_ids` to the users of the simulated requests in `home`."""
    rng = np.random.default_rng(0)
    requests = pq.read_table(home / "requests.parquet", columns=["request_id", "user_id", *REQUEST_FEATURES])
    return [
        requests.take([row] * CANDIDATE_COUNT)
        .append_column("item_id", pa.array(rng.choice(item_ids, CANDIDATE_COUNT, replace=False).tolist()))
        .append_column("bid", pa.array(rng.lognormal(0, 0.5, CANDIDATE_COUNT)))
        .append_column("ecvr", pa.array(rng.beta(2, 18, CANDIDATE_COUNT)))
        for row in rng.integers(len(requests), size=AUCTION_COUNT)
    ]


def time_interleaved(cases: dict[str, tuple[Callable[[Any], object], list[Any]]]) -> dict[str, list[float]]:
    """Call each function in `cases` on each of its arguments. Return the seconds of each call after the first block."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for block_start in range(0, AUCTION_COUNT, BLOCK_AUCTIONS):
        for name, (function, arguments) in cases.items():
            for argument in arguments[block_start : block_start + BLOCK_AUCTIONS]:
                start_time = perf_counter()
                function(argument)
                seconds[name].append(perf_counter() - start_time)
    return {name: durations[BLOCK_AUCTIONS:] for name, durations in seconds.items()}


async def time_requests(port: int, bodies: list[bytes], connection_count: int) -> list[float]:
    """Post `bodies` to the local `port` on `connection_count` connections, and return each latency in seconds.

    A connection sends its next request as soon as it has a response. An HTTP library would be the bottleneck.
    """
    seconds = []

    async def send_requests(connection_bodies: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in connection_bodies:
            start_time = perf_counter()
            writer.write(b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            headers = await reader.readuntil(b"\r\n\r\n")
            response = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
            seconds.append(perf_counter() - start_time)
            assert json.loads(response).get("auction") == "value", response
        writer.close()

    clients = (send_requests(bodies[index::connection_count]) for index in range(connection_count))
    await asyncio.wait_for(asyncio.gather(*clients), HTTP_TIMEOUT_SECONDS)
    return seconds


def measure_http(home: Path, auctions: list[pa.Table], scratch_directory: Path) -> list[ResultRow]:
    """Time `auctions` against one `ltv serve` process on `home`, which logs its decisions to `scratch_directory`."""
    bodies = [_serialize_request(auction) for auction in auctions]
    command = [LTV_EXECUTABLE, "serve", "--home", home, "--decisions", scratch_directory / "decisions"]
    with subprocess.Popen([*map(str, command), "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(line.rpartition(":")[2]) for line in server.stderr or () if line.startswith("Serving"))
            asyncio.run(time_requests(port, bodies[:BLOCK_AUCTIONS], 1))
            rows = []
            for connection_count in CONNECTION_COUNTS:
                stage = f"`POST /rank`, {connection_count} at a time"
                start_time = perf_counter()
                seconds = asyncio.run(time_requests(port, bodies, connection_count))
                request_rate = len(seconds) / (perf_counter() - start_time)
                for percentile in PERCENTILES:
                    rows.append(ResultRow(f"{stage}, p{percentile}", _compute_percentile_ms(seconds, percentile), "ms"))
                rows.append(ResultRow(stage, request_rate, "requests/s"))
            return rows
        finally:
            server.terminate()


def measure_in_process(ranker: Ranker, baseline: EagerRanker, auctions: list[pa.Table]) -> list[ResultRow]:
    """Check that `ranker` and `baseline` agree on `auctions`, and compare their latencies."""
    frames = [auction.to_pandas().astype({"user_id": object, "item_id": object}) for auction in auctions]
    network_inputs = [baseline.build_inputs(frame) for frame in frames]
    for auction, frame, inputs in zip(auctions[:BLOCK_AUCTIONS], frames, network_inputs, strict=False):
        ranked = ranker.rank(auction)
        assert ranked["won"][baseline.select_winner(frame)].as_py(), "Both rankers must select the same winner."
        np.testing.assert_allclose(ranked["q"].to_numpy(), baseline.compute_q(inputs)[0], rtol=1e-4)
    baseline_cases: dict[str, Any] = {
        "eager torch with joins and encoding": (baseline.select_winner, frames),
        "its forward pass alone": (baseline.compute_q, network_inputs),
    }
    seconds = time_interleaved({"ranker": (ranker.rank, auctions), **baseline_cases})
    return [
        ResultRow(
            f"`Ranker.rank`, p{percentile}",
            _compute_percentile_ms(seconds["ranker"], percentile),
            "ms",
            name,
            _compute_percentile_ms(seconds[name], percentile),
        )
        for name in baseline_cases
        for percentile in PERCENTILES
    ]


def measure_ranker() -> list[ResultRow]:
    """Train a model on a simulated marketplace, and time it in process and over HTTP."""
    with TemporaryDirectory() as scratch_directory:
        home = Path(scratch_directory, "home")
        simulate(home, users=3000, days=12)
        # With this method, the network alone computes Q, so that the baseline can run the same model.
        (home / "ltv.toml").write_text('horizon_days = 4\n[value]\nmethod = "parts"\nupdates = 300\n')
        workspace = Workspace.open(home)
        run_pipeline(workspace)
        ranker = Ranker.load(home)
        champion = ArtifactRegistry(workspace, "value").open_champion()
        assert champion
        baseline = EagerRanker(ranker, workspace.settings, champion.directory)
        auctions = generate_auctions(home, baseline.item_index.tolist())
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        rows = measure_in_process(ranker, baseline, auctions)
        torch.set_num_threads(thread_count)
        return rows + measure_http(home, auctions, Path(scratch_directory))


def _serialize_request(auction: pa.Table) -> bytes:
    features = auction.select(["user_id", *REQUEST_FEATURES]).slice(0, 1).to_pylist()[0]
    candidates = auction.select(["item_id", "bid", "ecvr"]).to_pylist()
    return json.dumps({"user_id": features.pop("user_id"), "features": features, "candidates": candidates}).encode()


def _compute_percentile_ms(seconds: list[float], percentile: int) -> float:
    return 1000 * float(np.percentile(seconds, percentile))
