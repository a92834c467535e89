"""The inputs of the learned prior's regression."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from ltv_tasks.bandit.features import ItemFeatures

QUANTILE_BIN_COUNT = 6

# Initial prior variances of the weights, on the logit scale.
INTERCEPT_VARIANCE = 4.0
EMBEDDING_VARIANCE = 0.1
COLUMN_VARIANCE = 0.01


@dataclass(frozen=True)
class DesignMatrix:
    """Columns with one slope each, and groupings with one effect for each group.

    Attributes:
        matrix: [item, column], float32. Column 0 is the intercept.
        column_blocks: For each column, its index in `blocks`. The slopes of a block share a prior variance.
        blocks: Each block's name and initial variance.
        groups: Each grouping's name, and each item's group code in it.
    """

    matrix: np.ndarray
    column_blocks: np.ndarray
    blocks: list[tuple[str, float]]
    groups: list[tuple[str, np.ndarray]]

    @classmethod
    def create_intercept_only(cls, item_count: int) -> Self:
        """Create the design of `item_count` items without features."""
        return cls(np.ones((item_count, 1), np.float32), np.zeros(1, int), [("intercept", INTERCEPT_VARIANCE)], [])

    @classmethod
    def from_features(cls, features: ItemFeatures, clusters: np.ndarray) -> Self:
        """Create the design from `features` and each item's label in `clusters`.

        A numeric column enters both as a slope and as quantile bins, which capture non-linearity and missing values.
        Each column of embeddings is a block of its own.
        """
        blocks = [("intercept", INTERCEPT_VARIANCE), *((name, COLUMN_VARIANCE) for name in features.normal_scores)]
        block_widths = [1] * len(blocks)
        projections = {name: embeddings.fit_projection() for name, embeddings in features.embeddings.items()}
        column_count = len(blocks) + sum(projection.width for projection in projections.values())
        matrix = np.zeros((len(features), column_count), np.float32)
        matrix[:, 0] = 1
        for column, scores in enumerate(features.normal_scores.values(), start=1):
            matrix[:, column] = np.nan_to_num(scores)
        for name, projection in projections.items():
            if not projection.width:
                continue
            start = sum(block_widths)
            for rows, unit_embeddings in features.embeddings[name].iterate_unit_embeddings():
                matrix[rows, start : start + projection.width] = projection.project_embeddings(unit_embeddings)
            blocks.append(("text" if name == "embedding" else name, EMBEDDING_VARIANCE))
            block_widths.append(projection.width)
        column_blocks = np.repeat(np.arange(len(blocks)), block_widths)
        return cls(matrix, column_blocks, blocks, _build_groupings(features, clusters))


def _build_groupings(features: ItemFeatures, clusters: np.ndarray) -> list[tuple[str, np.ndarray]]:
    groupings = [*features.category_codes.items(), ("cluster", clusters)]
    for name, scores in features.normal_scores.items():
        bins = np.nan_to_num(ndtr(scores) * QUANTILE_BIN_COUNT, nan=QUANTILE_BIN_COUNT)
        groupings.append((name, bins.astype(np.int32)))
    # A grouping with one group for each item, or one group for all items, shares no information.
    return [(name, codes) for name, codes in groupings if 1 < np.bincount(codes).max() < len(codes)]
