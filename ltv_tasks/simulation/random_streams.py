"""Random numbers that depend only on the user and a key such as the day, and on no earlier event.

Two runs of one world under different policies therefore get common random numbers, and differ only by the policy.
"""

from enum import IntEnum

import numpy as np
from scipy.special import ndtri


class Substream(IntEnum):
    """The draws of a world's optional features. They are separate, so that enabling one changes no other draw."""

    LOYALTY_NOISE = 1
    ATTENTION = 2
    ORDERS = 3


class RandomStream:
    """One stream for each index in `users`, seeded by `key`. Every call draws the next numbers of all streams."""

    def __init__(self, users: np.ndarray, *key: int) -> None:
        self._users = users
        self._key = key
        self._rng = np.random.default_rng(key)
        self._user_hashes = _mix_bits(users.astype(np.uint64) + self._draw_salts(1))

    def create_substream(self, purpose: Substream) -> RandomStream:
        """Return independent streams of the same users for `purpose`. Their draws do not advance these streams."""
        return RandomStream(self._users, *self._key, purpose)

    def draw_uniform(self, width: int | None = None) -> np.ndarray:
        """Draw from the open interval (0, 1): one number for each user, or a row of `width` numbers."""
        user_hashes = self._user_hashes if width is None else self._user_hashes[:, None]
        bits = _mix_bits(user_hashes + self._draw_salts(width or 1))
        return ((bits >> np.uint64(12)) + 0.5) / 2**52

    def draw_lognormal(self, sigma: float, width: int) -> np.ndarray:
        """Draw `width` numbers for each user, with mean 1 and a logarithm whose standard deviation is `sigma`."""
        return np.exp(sigma * ndtri(self.draw_uniform(width)) - sigma**2 / 2)

    def _draw_salts(self, count: int) -> np.ndarray:
        return self._rng.integers(2**64, size=count, dtype=np.uint64)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply the finalizer of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
