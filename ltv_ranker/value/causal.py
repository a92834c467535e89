"""A causal Q: a baseline of the state, and what each item adds to it.

    level       = the mean over an auction of log eCVR − offset(s, a)
    q_immediate = c · V_immediate(s, level)^p · exp(immediate(s, a)) · exp(log eCVR − offset(s, a) − level)^e
    q_future    = V_future(s, level) · (1 + scale(s) · (score(s, a) − center(s)))

The level is what the eCVR model knows about the user beyond the logged features. No term depends on a bid.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.artifacts.value_format import CAUSAL_FILE, EFFECT_KEYS, EFFECTS_FILE
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.stored_model import StoredModel
from ltv_ranker.value.effects import ColumnBasis, EffectInputs, ItemEffect

LEVEL_FEATURE = "auction.rate_level"  # the name of the level among the baseline network's inputs
MIN_VALUE = 1e-9  # stands in for a baseline of zero under a logarithm


@dataclass(frozen=True)
class Baseline:
    """V(s) in the unit of the reward, and the level that it was computed at, which is NaN without an eCVR."""

    immediate: np.ndarray
    future: np.ndarray
    level: np.ndarray

    @classmethod
    def from_q(cls, q: np.ndarray, immediate: np.ndarray, level: np.ndarray) -> Self:
        """Split the baseline network's `q` into its `immediate` part and the rest, both kept positive."""
        return cls(np.maximum(immediate, MIN_VALUE), np.maximum(q - immediate, MIN_VALUE), level)

    def take(self, rows: np.ndarray) -> Baseline:
        """Return the baseline of the states `rows`."""
        return Baseline(self.immediate[rows], self.future[rows], self.level[rows])


class StateFunction(StoredModel):
    """A linear function of the state's basis, plus piecewise-linear ones of the level and of log V_future."""

    slopes: list[float] = Field(alias="slopes")
    level_knots: list[float] = Field(alias="level_knots")
    level_values: list[float] = Field(alias="level_values")
    future_knots: list[float] = Field(alias="future_knots")
    future_values: list[float] = Field(alias="future_values")

    def compute(self, state_features: np.ndarray, level: np.ndarray, log_future: np.ndarray) -> np.ndarray:
        """Return the value at each state of `state_features`, whose `level` must not be NaN."""
        slopes, level_curve, future_curve = self._arrays
        return state_features @ slopes + np.interp(level, *level_curve) + np.interp(log_future, *future_curve)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        level_curve = np.array([self.level_knots, self.level_values])
        return np.array(self.slopes, np.float32), level_curve, np.array([self.future_knots, self.future_values])


class CausalParameters(StoredModel):
    """The stored format of causal.json. The module's equations name c, p, e, `scale` and `center`."""

    state_basis: ColumnBasis = Field(alias="state_basis")
    item_basis: ColumnBasis = Field(alias="item_basis")
    log_immediate_factor: float = Field(alias="log_immediate_factor")  # log c
    baseline_exponent: float = Field(alias="baseline_exponent")  # p
    residual_exponent: float = Field(alias="residual_exponent")  # e
    center: StateFunction = Field(alias="center")
    scale: StateFunction = Field(alias="scale")


@dataclass(frozen=True)
class CausalModel:
    """All of a causal Q but its baseline network."""

    parameters: CausalParameters
    rate_offset: ItemEffect
    immediate: ItemEffect
    score: ItemEffect

    def compute_immediate(self, inputs: EffectInputs, baseline: Baseline, rate_residual: np.ndarray) -> np.ndarray:
        """Return the expected reward of each row of `inputs` in the top slot, given the `baseline` of each state.

        `rate_residual` is log eCVR − offset for each row, or NaN.
        """
        parameters = self.parameters
        state_term = parameters.log_immediate_factor + parameters.baseline_exponent * np.log(baseline.immediate)
        residual_term = parameters.residual_exponent * _fill_nan(rate_residual - baseline.level[inputs.state_rows])
        return np.exp(state_term[inputs.state_rows] + self.immediate.compute(inputs) + residual_term)

    def compute_future(self, inputs: EffectInputs, baseline: Baseline) -> np.ndarray:
        """Return the discounted future reward after each row of `inputs`, given the `baseline` of each state."""
        state = (inputs.state_features, _fill_nan(baseline.level), np.log(baseline.future))
        scale = np.maximum(self.parameters.scale.compute(*state), 0)[inputs.state_rows]
        score = self.score.compute(inputs) - self.parameters.center.compute(*state)[inputs.state_rows]
        return baseline.future[inputs.state_rows] * np.maximum(1 + scale * score, 0)

    def save(self, directory: Path) -> None:
        """Write the model into the unpublished version in `directory`."""
        (directory / CAUSAL_FILE).write_text(self.parameters.model_dump_json(), encoding="utf-8")
        effects = (self.rate_offset, self.immediate, self.score)
        arrays = {
            key: array
            for keys, effect in zip(EFFECT_KEYS, effects, strict=True)
            for key, array in zip(
                keys, (effect.main, effect.state_interactions, effect.history_interactions), strict=True
            )
        }
        np.savez(directory / EFFECTS_FILE, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Read the model in `directory`, or return None if that version has another method."""
        if not (directory / CAUSAL_FILE).exists():
            return None
        with np.load(directory / EFFECTS_FILE) as arrays:
            effects = [ItemEffect(*(arrays[key] for key in keys)) for keys in EFFECT_KEYS]
        return cls(CausalParameters.model_validate_json((directory / CAUSAL_FILE).read_bytes()), *effects)


def build_baseline_inputs(
    features: FeaturePipeline, states: dict[str, np.ndarray], level: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the step inputs of the baseline network: the encoded `states` with their `level`, and no item."""
    numbers = states["numbers"]
    last_encoder = features.encoding.state.numbers[-1]
    if last_encoder.name == LEVEL_FEATURE:
        other_count = len(features.encoding.state.number_names) - len(last_encoder.output_names)
        numbers = np.concatenate([numbers[:, :other_count], last_encoder.encode(pa.array(level))], 1)
    return states | {
        "numbers": numbers,
        "item": np.full(len(level), len(features.catalog), np.int32),
        "log_ecvr": np.full(len(level), np.nan, np.float32),
    }


def average_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of the `values` that are not NaN for each of `groups` (0, 1, ...), or NaN where all are."""
    is_known = ~np.isnan(values)
    counts = np.bincount(groups, is_known)
    return np.bincount(groups, np.where(is_known, values, 0)) / np.where(counts > 0, counts, np.nan)


def _fill_nan(values: np.ndarray) -> np.ndarray:
    """Replace NaN by 0, several times faster than `np.nan_to_num` on a small array."""
    return np.where(np.isnan(values), 0, values)
