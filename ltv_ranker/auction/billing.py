"""What a bid and a price are for."""

from collections.abc import Container
from typing import Literal

Billing = Literal["conversion", "click", "impression"]


def select_rate_column(billing: Billing, logged_columns: Container[str]) -> str | None:
    """Name the column that predicts the event of `billing`, or return None for impressions, whose rate is 1.

    A team that bills by click may log its click rate as `ecvr`, if `ectr` is not among its `logged_columns`.
    """
    if billing == "impression":
        return None
    return "ectr" if billing == "click" and "ectr" in logged_columns else "ecvr"
