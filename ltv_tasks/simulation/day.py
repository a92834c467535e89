"""The result of simulating one day."""

from dataclasses import dataclass
from datetime import date

import pyarrow as pa


@dataclass(frozen=True)
class SimulatedDay:
    """The events of one day.

    Attributes:
        date: The day, in UTC.
        impressions: The winners, with columns that no real log has: `state`, and those of `draw_responses`.
        candidates: The ranked rows of the logged auctions, under `request_id`, or with one slot under `impression_id`.
        items: The items that arrived.
        users: The users who arrived.
        slot_count: The number of slots on a page.
    """

    date: date
    impressions: pa.Table
    candidates: pa.Table
    items: pa.Table
    users: pa.Table
    slot_count: int
