"""A simulated user's state, and how an impression changes it.

A state is an index of (segment, loyalty level, category that ended the user's last visit).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_tasks.simulation.inventory import NO_CATEGORY, ItemInventory
from ltv_tasks.simulation.world import DAILY_CHURN_PROBABILITIES, LOYALTY_LEVEL_COUNT, NEW_USER_LOYALTY, SEGMENTS

LAST_CATEGORY_COUNT = NO_CATEGORY + 1
STATE_SHAPE = (len(SEGMENTS), LOYALTY_LEVEL_COUNT, LAST_CATEGORY_COUNT)
SEGMENT_BY_STATE, LOYALTY_BY_STATE, LAST_CATEGORY_BY_STATE = np.indices(STATE_SHAPE).reshape(3, -1)
STATE_COUNT = len(LOYALTY_BY_STATE)
CHURN_PROBABILITY_BY_STATE = DAILY_CHURN_PROBABILITIES[LOYALTY_BY_STATE]
NEW_USER_DISTRIBUTION = ((LOYALTY_BY_STATE == NEW_USER_LOYALTY) & (LAST_CATEGORY_BY_STATE == NO_CATEGORY)) / len(
    SEGMENTS
)
LOYALTY_CHANGES = (1, 0, -1)


@dataclass(frozen=True)
class SampledSteps:
    """The possible outcomes of impressions, each as if it were alone in the top slot.

    A change is an index in LOYALTY_CHANGES.

    Attributes:
        conversion_probabilities: [impression]
        rewards: [impression], the expected conversions, or their expected net value in a world with order values.
        change_probabilities: [impression, change]
        within_visit_states: [impression, change], the next state if the visit continues.
        after_visit_states: [impression, change], the next state if the visit ends.
    """

    conversion_probabilities: np.ndarray
    rewards: np.ndarray
    change_probabilities: np.ndarray
    within_visit_states: np.ndarray
    after_visit_states: np.ndarray

    @classmethod
    def from_table(cls, inventory: ItemInventory, rows: pa.Table) -> Self:
        """Compute the outcomes of showing `rows`, which have a `state`, an `item_id` of `inventory` and an `ecvr`."""
        items = pc.index_in(rows["item_id"], inventory.ids).to_numpy()
        return cls.from_impressions(inventory, rows["state"].to_numpy(), items, rows["ecvr"].to_numpy())

    @classmethod
    def from_impressions(
        cls, inventory: ItemInventory, states: np.ndarray, items: np.ndarray, ecvrs: np.ndarray
    ) -> Self:
        """Compute the outcomes of showing `items`, indices in `inventory` with these `ecvrs`, to users in `states`."""
        segments = SEGMENT_BY_STATE[states]
        last_categories = LAST_CATEGORY_BY_STATE[states]
        conversion, gain, loss = inventory.compute_response_probabilities(items, ecvrs, segments, last_categories)
        next_loyalties = np.clip(LOYALTY_BY_STATE[states, None] + LOYALTY_CHANGES, 0, LOYALTY_LEVEL_COUNT - 1)
        state_grid = np.arange(STATE_COUNT).reshape(STATE_SHAPE)
        return cls(
            conversion_probabilities=conversion,
            rewards=conversion * inventory.rewards_per_conversion[items],
            change_probabilities=np.column_stack([gain, 1 - gain - loss, loss]),
            within_visit_states=state_grid[segments[:, None], next_loyalties, last_categories[:, None]],
            after_visit_states=state_grid[segments[:, None], next_loyalties, inventory.categories[items, None]],
        )
