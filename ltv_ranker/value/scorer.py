"""The exported Q-network, as the gate and the ranker run it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime

from ltv_ranker.artifacts.value_format import NETWORK_FILE, ONNX_INPUT_NAMES
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.value.causal import Baseline, CausalModel, average_by_group, build_baseline_inputs
from ltv_ranker.value.effects import EffectInputs

INFERENCE_BATCH_ROWS = 4096
ONNX_SEVERITY_ERROR = 3
STATE_INPUT_NAMES = ("numbers", "codes", "recent_item", "recent_facts")


@dataclass(frozen=True)
class QScorer:
    """An ONNX `session` with its `features`.

    Attributes:
        input_names: The inputs that the graph uses.
        causal: The item effects, if the graph is the baseline of a causal model and not Q itself.
        uses_advantage: If False, the future part of a causal Q is its baseline alone.
    """

    features: FeaturePipeline
    session: onnxruntime.InferenceSession
    input_names: tuple[str, ...]
    causal: CausalModel | None
    uses_advantage: bool

    @classmethod
    def load(cls, directory: Path, uses_advantage: bool = True) -> Self:
        """Load the network and the feature pipeline of the value artifact in `directory`."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # an auction is too small to gain from threads
        options.log_severity_level = ONNX_SEVERITY_ERROR
        session = onnxruntime.InferenceSession(directory / NETWORK_FILE, options, providers=["CPUExecutionProvider"])
        input_names = tuple(entry.name for entry in session.get_inputs())
        return cls(FeaturePipeline.load(directory), session, input_names, CausalModel.load(directory), uses_advantage)

    def compute_q(
        self, encoded: dict[str, np.ndarray], auction_index: np.ndarray, level_bias: np.ndarray | float = 0
    ) -> np.ndarray:
        """Return Q in the top slot and its immediate part, with shape [2, row].

        Args:
            encoded: The step inputs of the candidates.
            auction_index: The auction of each row, from 0. A causal model pools the eCVRs of an auction.
            level_bias: Subtracted from each auction's level, to get the level that training gives a logged page.
        """
        if not self.causal or not len(auction_index):
            return self._run_in_batches(encoded)
        first_rows, state_rows = _find_distinct_states(encoded, auction_index)
        states = {name: encoded[name].take(first_rows, 0, mode="clip") for name in STATE_INPUT_NAMES}
        inputs = EffectInputs.build(
            self.causal.parameters.state_basis, self._item_features, encoded | states, state_rows
        )
        rate_residual = encoded["log_ecvr"] - self.causal.rate_offset.compute(inputs)
        level = average_by_group(rate_residual, auction_index) - level_bias
        state_auctions = auction_index[first_rows]
        baseline = self.compute_baseline(states, level[state_auctions])
        if len(first_rows) > len(level):
            # A feature that differs between the candidates of an auction must not give them different baselines.
            baseline = Baseline(
                average_by_group(baseline.immediate[state_rows], auction_index),
                average_by_group(baseline.future[state_rows], auction_index),
                level,
            ).take(state_auctions)
        immediate = self.causal.compute_immediate(inputs, baseline, rate_residual)
        future = self.causal.compute_future(inputs, baseline) if self.uses_advantage else baseline.future[state_rows]
        return np.array([immediate + future, immediate])

    def compute_baseline(self, states: dict[str, np.ndarray], level: np.ndarray) -> Baseline:
        """Return the network's value of the encoded `states` at their `level`, for an unknown item without an eCVR."""
        q, immediate = self._run_in_batches(build_baseline_inputs(self.features, states, level))
        return Baseline.from_q(q, immediate, level)

    @cached_property
    def _item_features(self) -> np.ndarray:
        assert self.causal
        return self.causal.parameters.item_basis.expand(self.features.item_numbers, self.features.item_codes)

    def _run_in_batches(self, encoded: dict[str, np.ndarray]) -> np.ndarray:
        scores = np.empty((2, len(encoded["item"])))
        for start in range(0, scores.shape[1], INFERENCE_BATCH_ROWS):
            rows = slice(start, start + INFERENCE_BATCH_ROWS)
            # A state that all steps share has one row.
            batch = {name: values if len(values) == 1 else values[rows] for name, values in encoded.items()}
            scores[:, rows] = self._run_network(batch)
        return scores

    def _run_network(self, encoded: dict[str, np.ndarray]) -> list[np.ndarray]:
        inputs = dict(zip(ONNX_INPUT_NAMES, self.features.build_inputs(encoded), strict=True))
        return self.session.run(None, {name: inputs[name] for name in self.input_names})


def _find_distinct_states(encoded: dict[str, np.ndarray], auction_index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each run of rows with one auction and one state, and the run of each row."""
    is_first = np.ones(len(auction_index), bool)
    is_first[1:] = auction_index[1:] != auction_index[:-1]
    if len(encoded["numbers"]) > 1:
        for values in (encoded["numbers"], encoded["codes"]):
            is_first[1:] |= (values[1:] != values[:-1]).any(1)
    return is_first.nonzero()[0], is_first.cumsum() - 1
