"""The simulated users' responses to pages: clicks, orders, refunds and changes of state."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from ltv_tasks.simulation.inventory import ItemInventory
from ltv_tasks.simulation.pages import ShownPages
from ltv_tasks.simulation.random_streams import RandomStream, Substream
from ltv_tasks.simulation.states import SampledSteps
from ltv_tasks.simulation.world import MICROSECONDS_PER_DAY

# These keep every conversion and every refund inside the default attribution window.
MAX_CONVERSION_DELAY_DAYS = 6.5
MAX_REFUND_DELAY_DAYS = 6.9
ORDER_VALUE_SIGMA = 0.6  # the standard deviation of the logarithm of one item's order values


@dataclass(frozen=True)
class PageResponses:
    """The responses to one round of requests.

    Attributes:
        impressions: The winners with their outcomes.
        page_indices: The requests that have a winner.
        next_states: The user's state after each of those pages.
        is_logged: Whether the candidates of each of those pages are logged.
    """

    impressions: pa.Table
    page_indices: np.ndarray
    next_states: np.ndarray
    is_logged: np.ndarray


def draw_responses(
    inventory: ItemInventory, winners: pa.Table, pages: ShownPages, is_continuing: np.ndarray, stream: RandomStream
) -> PageResponses:
    """Show `winners`, the rows of `pages` with items of `inventory`, to the users of `stream`.

    `is_continuing` says for each user whether another page follows in the visit. The impressions gain `clicked`,
    `converted`, `converted_at`, the true conversion probability `chance` and `expected_reward`. With order values
    they also gain `order_value` and `refunded_at`, which apply only if `converted`.
    """
    world = inventory.world
    steps = SampledSteps.from_table(inventory, winners)
    # Each slot has four draws. Those for loyalty and logging concern the whole page, so only the top slot's are used.
    draws = stream.draw_uniform(4 * world.slots).reshape(-1, world.slots, 4)
    conversion_draws, _, delay_draws, _ = draws[pages.page_indices, pages.slots - 1].T
    attended_rows = _draw_attended_rows(pages, world.slots, stream.create_substream(Substream.ATTENTION))
    page_indices = pages.page_indices[attended_rows]
    _, loyalty_draws, _, logging_draws = draws[page_indices, 0].T

    changes = (loyalty_draws[:, None] > steps.change_probabilities[attended_rows].cumsum(axis=1)[:, :2]).sum(axis=1)
    next_states = np.where(
        is_continuing[page_indices],
        steps.within_visit_states[attended_rows, changes],
        steps.after_visit_states[attended_rows, changes],
    )

    probabilities = pages.visibilities * steps.conversion_probabilities
    delay_days = np.minimum(-np.log(delay_draws) * (world.conversion_delay or 0), MAX_CONVERSION_DELAY_DAYS)
    outcomes = {
        "clicked": pa.array(conversion_draws < 3 * probabilities),
        "converted": pa.array(conversion_draws < probabilities),
        "chance": pa.array(probabilities),
        "expected_reward": pa.array(pages.visibilities * steps.rewards),
        "converted_at": pc.add(winners["timestamp"], _convert_to_durations(delay_days)),
    }
    if world.order_values:
        outcomes |= _draw_orders(inventory, winners, pages, delay_days, stream.create_substream(Substream.ORDERS))
    for name, column in outcomes.items():
        winners = winners.append_column(name, column)
    return PageResponses(winners, page_indices, next_states, logging_draws < world.logged_auctions)


def _draw_attended_rows(pages: ShownPages, slot_count: int, stream: RandomStream) -> np.ndarray:
    """Draw one winner of each page, in proportion to its visibility, and return its index in `pages`."""
    # The first arrival among independent exponential times is drawn in proportion to their rates.
    times = -np.log(stream.draw_uniform(slot_count)[pages.page_indices, pages.slots - 1]) / pages.visibilities
    first_rows = np.flatnonzero(np.diff(pages.page_indices, prepend=-1))
    return np.lexsort((times, pages.page_indices))[first_rows]


def _draw_orders(
    inventory: ItemInventory, winners: pa.Table, pages: ShownPages, delay_days: np.ndarray, stream: RandomStream
) -> dict[str, pa.Array]:
    """Draw the `order_value` and `refunded_at` of `winners`, whose orders would follow after `delay_days`."""
    slot_count = inventory.world.slots
    draws = stream.draw_uniform(3 * slot_count).reshape(-1, slot_count, 3)
    value_draws, refund_draws, delay_draws = draws[pages.page_indices, pages.slots - 1].T
    items = pc.index_in(winners["item_id"], inventory.ids).to_numpy()
    value_factors = np.exp(ORDER_VALUE_SIGMA * ndtri(value_draws) - ORDER_VALUE_SIGMA**2 / 2)
    refund_delay_days = delay_days + delay_draws * (MAX_REFUND_DELAY_DAYS - delay_days)
    refund_times = pc.add(winners["timestamp"], _convert_to_durations(refund_delay_days))
    return {
        "order_value": pa.array((inventory.mean_order_values[items] * value_factors).round(2)),
        "refunded_at": pc.if_else(refund_draws < inventory.refund_probabilities[items], refund_times, None),
    }


def _convert_to_durations(days: np.ndarray) -> pa.Array:
    return pa.array((days * MICROSECONDS_PER_DAY).astype("timedelta64[us]"))
