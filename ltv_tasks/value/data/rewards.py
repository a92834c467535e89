"""What a step earns, by the setting `reward`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

VALUE_CAP_QUANTILE = 0.9
VALUE_CAP_FACTOR = 4  # an impression's order value counts up to this multiple of that quantile


@dataclass(frozen=True)
class RewardRule:
    """Reads the reward of `kind` from rows of the steps mart.

    Attributes:
        delay_count: The number of days on which an impression's reward can arrive, its own included.
        cap: The highest reward of one impression, so that one huge order does not decide an item's Q.
    """

    kind: Literal["conversion", "value", "click"] = "conversion"
    delay_count: int = 1
    cap: float = 1.0

    def read_totals(self, steps: pa.Table) -> np.ndarray:
        """Return each step's reward so far, or -1 where it has none yet and one may still arrive."""
        outcome = steps["clicked" if self.kind == "click" else "reward"].cast(pa.float32()).fill_null(-1).to_numpy()
        if self.kind != "value":
            return outcome
        values = np.clip(steps["conversion_value"].fill_null(0).to_numpy(), 0, self.cap)
        return np.where(outcome > 0, values, outcome).astype(np.float32)

    def count_known_delays(self, steps: pa.Table) -> np.ndarray:
        """Return the number of days, from each step's own, whose rewards are known. At most `delay_count`."""
        if self.kind == "click":
            return (self.read_totals(steps) >= 0).astype(int)
        day_count = np.minimum(steps["conversion_days_known"].fill_null(0).to_numpy(), self.delay_count)
        # Without a conversions table an outcome is known at once or never.
        return day_count if self.delay_count > 1 else np.where(self.read_totals(steps) >= 0, day_count, 0)

    def read_by_delay(self, steps: pa.Table) -> np.ndarray:
        """Return [step, delay]: each reward at the delay of the step's first conversion, if that day is known."""
        delay = np.minimum(steps["conversion_delay"].fill_null(0).to_numpy(), self.delay_count - 1)
        totals = np.where(delay < self.count_known_delays(steps), np.maximum(self.read_totals(steps), 0), 0)
        return ((delay[:, None] == np.arange(self.delay_count)) * totals[:, None]).astype(np.float32)
