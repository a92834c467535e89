"""The inputs of the Q-network."""

from typing import Any, NamedTuple


class NetworkInputs(NamedTuple):
    """The inputs as NumPy arrays or torch tensors. The bid is not among them.

    Attributes:
        numbers: The state's numeric features, with shape [step, number].
        codes: The state's category codes, with shape [step, category].
        item: The candidate's row in `item_numbers` and `item_codes`, with shape [step].
        log_ecvr: The centred logarithm of eCVR, or NaN if there is none, with shape [step].
        recent_item: The item row of each recent event, with shape [step, position].
        recent_facts: `RecentEvents.attributes`, with shape [step, position, 3].
        item_numbers: The items' numeric features, with shape [item, number].
        item_codes: The items' category codes, with shape [item, category].
    """

    numbers: Any
    codes: Any
    item: Any
    log_ecvr: Any
    recent_item: Any
    recent_facts: Any
    item_numbers: Any
    item_codes: Any


STEP_INPUT_NAMES = NetworkInputs._fields[:6]  # the inputs that have one row per step
