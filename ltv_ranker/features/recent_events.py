"""The input of the sequence encoder: a user's last impressions, as far as the ranker could have known them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.stored_model import StoredModel

EVENT_COLUMNS = ["user_id", "item_id", "timestamp", "day", "clicked", "conversion_delay"]
_DAY_NUMBER_LIMIT = 1 << 20  # greater than any day number


class HistoryWindow(StoredModel):
    """A state's history: at most `event_count` events from the `day_count` days that end `lag_days` before it."""

    event_count: int = Field(alias="events")
    day_count: int = Field(alias="days")
    lag_days: int = Field(alias="lag")


@dataclass(frozen=True)
class RecentEvents:
    """The events of each state, newest first. A position without an event holds zeros.

    Attributes:
        event_rows: The row in the table of events, with shape [state, position].
        attributes: Days ago, converted and clicked, with shape [state, position, 3].
    """

    event_rows: np.ndarray
    attributes: np.ndarray


def get_day_numbers(table: pa.Table) -> np.ndarray:
    """Return the column `day` of `table` in days since 1970-01-01."""
    return table["day"].cast(pa.int32()).to_numpy().astype(np.int64)


def find_recent_events(
    events: pa.Table, event_users: np.ndarray, state_users: np.ndarray, state_days: np.ndarray, window: HistoryWindow
) -> RecentEvents:
    """Find each state's events within `window`.

    Args:
        events: The `EVENT_COLUMNS`, in trajectory order. With click_delay, a click is hidden until its own day.
        event_users: The user index of each event, which must not decrease along `events`.
        state_users: The user index of each state.
        state_days: The day number of each state.
    """
    shape = (len(state_users), max(window.event_count, 1))
    if not len(events) or not window.event_count:
        return RecentEvents(np.zeros(shape, np.int32), np.zeros((*shape, 3), np.int8))
    event_days = get_day_numbers(events)
    last_known_days = state_days - window.lag_days
    event_keys = event_users * _DAY_NUMBER_LIMIT + event_days
    last_known_keys = state_users * _DAY_NUMBER_LIMIT + last_known_days
    first_rows = np.searchsorted(event_keys, last_known_keys - window.day_count, "right")
    last_rows = np.searchsorted(event_keys, last_known_keys, "right") - 1
    event_rows = (last_rows[:, None] - np.arange(shape[1])).astype(np.int32)
    is_present = event_rows >= first_rows[:, None]
    event_rows *= is_present
    conversion_days = event_days + events["conversion_delay"].fill_null(_DAY_NUMBER_LIMIT).to_numpy()
    attributes = np.empty((*shape, 3), np.int8)
    attributes[..., 0] = (state_days[:, None] - event_days[event_rows]) * is_present
    attributes[..., 1] = (conversion_days[event_rows] <= last_known_days[:, None]) & is_present
    attributes[..., 2] = events["clicked"].fill_null(False).to_numpy()[event_rows] & is_present
    if "click_delay" in events.column_names:
        click_days = event_days + events["click_delay"].fill_null(0).to_numpy()
        attributes[..., 2] &= click_days[event_rows] <= last_known_days[:, None]
    return RecentEvents(event_rows, attributes)
