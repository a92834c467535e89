"""The effect of an item in a state, as a linear function of the encoded features.

    effect(s, a) = main[a] + (z(s)·M + h(s) ⊙ H)·x(a)

x holds the item's features, z the state's, and h the features of the user's last item and of their recent items.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from ltv_ranker.stored_model import StoredModel

HISTORY_BLOCK_STATES = 65_536
HISTORY_SUMMARY_COUNT = 2  # the last item, and the mean of the recent items


class ColumnBasis(StoredModel):
    """The encoded features of a state or an item that take part in interactions.

    Attributes:
        number_indices: Columns of the encoded numbers.
        code_columns: For each indicator, its column among the encoded categories.
        codes: For each indicator, the code that it stands for.
        means: The mean in training of each number and then of each indicator.
        sources: The name of the feature behind each number and then behind each indicator.
    """

    number_indices: list[int] = Field(alias="number_indices")
    code_columns: list[int] = Field(alias="code_columns")
    codes: list[int] = Field(alias="codes")
    means: list[float] = Field(alias="means")
    sources: list[str] = Field(alias="sources")

    def expand(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the centred columns [row, column] of the encoded `numbers` and `codes`."""
        number_indices, code_columns, indicator_codes, means = self._arrays
        columns = [numbers.take(number_indices, 1), codes.take(code_columns, 1) == indicator_codes]
        return np.concatenate(columns, 1, dtype=np.float32) - means

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        indices = [np.array(values, np.intp) for values in (self.number_indices, self.code_columns, self.codes)]
        return [*indices, np.array(self.means, np.float32)]


@dataclass(frozen=True)
class EffectInputs:
    """Candidates or impressions, one a row, with their states.

    Attributes:
        state_features: z, as [state, column].
        history_features: h, as [state, summary, column of x].
        item_features: x of the whole catalog, as [catalog row, column].
        state_rows: The state of each row.
        item_rows: The catalog row of each row.
    """

    state_features: np.ndarray
    history_features: np.ndarray
    item_features: np.ndarray
    state_rows: np.ndarray
    item_rows: np.ndarray

    @classmethod
    def build(
        cls, state_basis: ColumnBasis, item_features: np.ndarray, encoded: dict[str, np.ndarray], state_rows: np.ndarray
    ) -> Self:
        """Expand the output of `FeaturePipeline.encode`, in which `state_rows` names the state of each item."""
        is_present = encoded["recent_facts"][..., 0] > 0
        recent_items = encoded["recent_item"]
        history = np.zeros((len(is_present), HISTORY_SUMMARY_COUNT, item_features.shape[1]), np.float32)
        history[:, 0] = item_features[recent_items[:, 0]] * is_present[:, :1]
        shares = is_present / np.maximum(is_present.sum(1, keepdims=True), 1).astype(np.float32)
        for start in range(0, len(history), HISTORY_BLOCK_STATES):
            block = slice(start, start + HISTORY_BLOCK_STATES)
            history[block, 1:] = shares[block, None] @ item_features[recent_items[block]]
        state_features = state_basis.expand(encoded["numbers"], encoded["codes"])
        return cls(state_features, history, item_features, state_rows, encoded["item"])


@dataclass(frozen=True)
class ItemEffect:
    """The coefficients of one effect.

    Attributes:
        main: The effect of each catalog row in an average state.
        state_interactions: M, as [column of z, column of x].
        history_interactions: H, as [summary, column of x].
    """

    main: np.ndarray
    state_interactions: np.ndarray
    history_interactions: np.ndarray

    def compute(self, inputs: EffectInputs) -> np.ndarray:
        """Return the effect of each row of `inputs`."""
        slopes = inputs.state_features @ self.state_interactions
        slopes += (inputs.history_features * self.history_interactions).sum(1)
        interactions = np.vecdot(slopes.take(inputs.state_rows, 0), inputs.item_features.take(inputs.item_rows, 0))
        return self.main.take(inputs.item_rows) + interactions

    def add_scaled(self, other: ItemEffect, main_factor: float, interaction_factor: float) -> ItemEffect:
        """Return this effect plus multiples of the main effects and of the interactions of `other`."""
        return ItemEffect(
            self.main + float(main_factor) * other.main,
            self.state_interactions + float(interaction_factor) * other.state_interactions,
            self.history_interactions + float(interaction_factor) * other.history_interactions,
        )
