"""The assignment of users to the groups of an experiment."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TREATMENT = "treatment"
CONTROL = "control"


def is_in_treatment(user_ids: pa.Array | pa.ChunkedArray, name: str, share: float) -> np.ndarray:
    """Return whether the experiment `name` treats each of `user_ids`. A null id is never treated.

    A user is treated if the first 8 bytes of SHA-256("<name>:<user id>"), big-endian and divided by 2^64, are below
    `share`. Any language can reproduce the rule, and a larger share keeps every user who was treated.
    """
    ids = user_ids.cast(pa.string())
    distinct_ids = pc.unique(ids).drop_null()
    prefix = f"{name}:".encode()
    encoded_ids = distinct_ids.cast(pa.binary()).to_pylist()
    digests = b"".join(hashlib.sha256(prefix + user_id).digest() for user_id in encoded_ids)
    is_treated = np.frombuffer(digests, ">u8")[::4] < int(share * 2**64)
    return pc.is_in(ids, distinct_ids.filter(is_treated)).to_numpy(zero_copy_only=False)
