"""Fitting an `ItemEffect` to observations that each combine one or more items."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ltv_ranker.features.encoders import TableEncoder
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.value.effects import HISTORY_SUMMARY_COUNT, ColumnBasis, EffectInputs, ItemEffect
from ltv_tasks.statistics.ridge import UNPENALIZED, NormalEquations, solve_ridge

MAX_STATE_COLUMNS = 20
MAX_ITEM_COLUMNS = 28
MAX_ITEM_IDS = 50_000  # the most frequent items get an effect of their own, and the others that of their features
# A category, or a single item, with a smaller share of the rows has too little evidence for an interaction.
MIN_CATEGORY_SHARE = 0.01
MIN_ITEM_ID_SHARE = 0.05
BLOCK_ROWS = 32_768


def select_basis(encoder: TableEncoder, numbers: np.ndarray, codes: np.ndarray, max_columns: int) -> ColumnBasis:
    """Choose at most `max_columns` columns for interactions, from a sample of encoded `numbers` and `codes`.

    Features take turns, each offering its leading components or most frequent categories first.
    """
    offers = []  # the turn, the source, and either a number's index or a category's column and code
    start = 0
    for feature in encoder.numbers:
        varying = [index for index in range(start, start + len(feature.output_names)) if np.ptp(numbers[:, index])]
        offers += [(turn, feature.name, index, -1) for turn, index in enumerate(varying)]
        start += len(feature.output_names)
    for column, category in enumerate(encoder.categories):
        shares = np.bincount(codes[:, column]) / len(codes)
        min_share = MIN_ITEM_ID_SHARE if category.name == "item_id" else MIN_CATEGORY_SHARE
        frequent = [
            code for code in np.argsort(-shares, kind="stable").tolist() if code and min_share <= shares[code] < 1
        ]
        offers += [(turn // 4, category.name, column, code) for turn, code in enumerate(frequent)]
    chosen = sorted(offers, key=lambda offer: (offer[0], offer[1].startswith(("users.", "history_"))))[:max_columns]
    chosen.sort(key=lambda offer: offer[3] >= 0)
    basis = ColumnBasis(
        number_indices=[index for _, _, index, code in chosen if code < 0],
        code_columns=[column for _, _, column, code in chosen if code >= 0],
        codes=[code for *_, code in chosen if code >= 0],
        means=[0] * len(chosen),
        sources=[source for _, source, *_ in chosen],
    )
    means = basis.expand(numbers, codes).mean(0, dtype=float).tolist()
    return ColumnBasis.model_validate(basis.model_dump() | {"means": means})  # a copy would keep the cached arrays


@dataclass(frozen=True)
class Observations:
    """What a regression explains: `target` ≈ `item_weights` @ effect + covariates + controls.

    Attributes:
        item_weights: [observation, row of the inputs], such as the slot weights of a page's items.
        state_rows: The state of each observation.
        target: The value to explain.
        weight: Proportional to the inverse variance of `target`.
        covariates: [observation, column], whose coefficients are shrunk like the effect's.
        controls: [observation, column], whose coefficients are not shrunk. The effect is then fitted on the residuals
            of both the target and the items' features after these (the Frisch-Waugh-Lovell theorem).
    """

    item_weights: sparse.csr_array
    state_rows: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    covariates: np.ndarray
    controls: np.ndarray


@dataclass(frozen=True)
class FittedEffect:
    """An effect, with the coefficients of the covariates and controls that it was fitted beside."""

    effect: ItemEffect
    covariates: np.ndarray
    controls: np.ndarray


@dataclass(frozen=True)
class EffectRegression:
    """Ridge regressions on the items of `features`. Each feature, and each pair of features, has its own shrinkage.

    Attributes:
        shown_item_rows: The catalog rows of a sample of impressions, which decides the items that get an own effect.
    """

    features: FeaturePipeline
    state_basis: ColumnBasis
    item_basis: ColumnBasis
    shown_item_rows: np.ndarray

    def build_inputs(self, encoded: dict[str, np.ndarray], state_rows: np.ndarray) -> EffectInputs:
        """Expand `encoded`, in which `state_rows` names the state of each item."""
        item_features = self.item_basis.expand(self.features.item_numbers, self.features.item_codes)
        return EffectInputs.build(self.state_basis, item_features, encoded, state_rows)

    def fit_effect(
        self, inputs: EffectInputs, observations: Observations, has_interactions: bool = True
    ) -> FittedEffect:
        """Fit `observations` of the rows of `inputs`. Without `has_interactions`, only main effects are fitted."""
        indicators, indicator_groups = self._item_indicators
        item_numbers = self.features.item_numbers
        row_count = len(inputs.item_rows)
        row_items = sparse.csr_array(
            (np.ones(row_count, np.float32), inputs.item_rows, np.arange(row_count + 1)), (row_count, len(item_numbers))
        )
        catalog_weights = (observations.item_weights @ row_items).astype(np.float32)
        dense_groups = [
            [""] * observations.controls.shape[1],
            [f"covariate {index}" for index in range(observations.covariates.shape[1])],
            [feature.name for feature in self.features.encoding.item.numbers for _ in feature.output_names] or ["none"],
            *(self._list_interaction_groups() if has_interactions else ([], [])),
        ]
        sizes = [len(groups) for groups in dense_groups]
        equations = NormalEquations.create_empty(sum(sizes), indicators.shape[1])
        for start in range(0, len(observations.target), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            weights = catalog_weights[block]
            columns = [observations.controls[block], observations.covariates[block], weights @ item_numbers]
            if has_interactions:
                items = (weights @ inputs.item_features)[:, None]
                states = observations.state_rows[block]
                columns.append((inputs.state_features[states][:, :, None] * items).reshape(len(items), sizes[3]))
                columns.append((inputs.history_features[states] * items).reshape(len(items), sizes[4]))
            dense = np.concatenate(columns, 1, dtype=np.float32)
            equations.add_observations(
                dense, weights @ indicators, observations.target[block], observations.weight[block]
            )
        names = np.array([name for groups in (*dense_groups, indicator_groups) for name in groups])
        groups = np.where(names == "", UNPENALIZED, np.unique(names, return_inverse=True)[1])
        coefficients = np.split(solve_ridge(equations, groups).astype(np.float32), np.cumsum(sizes))
        controls, covariates, of_numbers, of_states, of_history, of_indicators = coefficients
        item_width = len(self.item_basis.sources)
        state_shape = (len(self.state_basis.sources), item_width)
        history_shape = (HISTORY_SUMMARY_COUNT, item_width)
        effect = ItemEffect(
            item_numbers @ of_numbers + indicators @ of_indicators,
            of_states.reshape(state_shape) if has_interactions else np.zeros(state_shape, np.float32),
            of_history.reshape(history_shape) if has_interactions else np.zeros(history_shape, np.float32),
        )
        return FittedEffect(effect, covariates, controls)

    def _list_interaction_groups(self) -> tuple[list[str], list[str]]:
        items = self.item_basis.sources
        return (
            [f"{state} × {item}" for state in self.state_basis.sources for item in items],
            [f"recent {summary} × {item}" for summary in range(HISTORY_SUMMARY_COUNT) for item in items],
        )

    @cached_property
    def _item_indicators(self) -> tuple[sparse.csr_array, list[str]]:
        """[catalog row, column] with a column for each category and each frequent item id, and each column's group."""
        encoder = self.features.encoding.item
        ids = self.features.catalog["item_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        ids = np.r_[ids + 1, 0]  # the last row is that of an unknown item
        counts = np.bincount(ids[self.shown_item_rows], minlength=ids.max() + 1)
        counts[0] = 0
        frequent = np.argsort(-counts, kind="stable")[: min(MAX_ITEM_IDS, np.count_nonzero(counts))]
        id_codes = np.zeros(len(counts), int)
        id_codes[frequent] = len(encoder.code_names) + 1 + np.arange(len(frequent))
        columns = [index for index, category in enumerate(encoder.categories) if category.name != "item_id"]
        codes = np.column_stack([self.features.item_codes[:, columns], id_codes[ids]])
        rows, positions = codes.nonzero()
        used_codes, used_index = np.unique(codes[rows, positions], return_inverse=True)
        names = [name for name, _ in encoder.code_names] + ["item_id"] * len(frequent)
        matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, used_index)), (len(codes), len(used_codes)))
        return matrix, [names[code - 1] for code in used_codes]
