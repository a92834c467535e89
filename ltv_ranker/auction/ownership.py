"""Which candidates of an auction share a bidder or an item, for ranking and for the replay."""

import numpy as np
import pyarrow as pa


def index_ownership(
    auction_index: np.ndarray, item_ids: pa.Array, bidder_ids: pa.Array | None, own_ads_set_prices: bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the `owner_index` and the `item_index` of `Auctions`.

    Args:
        auction_index: The auction of each row.
        bidder_ids: The bidder of each row, or None if no row has one. An item without one is its own bidder.
        own_ads_set_prices: Whether a bidder's other items may set its price. Its other bids on the same item never do.
    """
    item_codes, item_count = _encode_ids(item_ids)
    item_index = None
    if item_count < len(item_codes):
        item_keys = auction_index.astype(np.int64) * item_count + item_codes
        if not np.diff(np.sort(item_keys)).all():
            item_index = np.unique_inverse(item_keys).inverse_indices
    if bidder_ids is None or (own_ads_set_prices and item_index is None):
        return item_index, item_index
    bidder_codes, _ = _encode_ids(bidder_ids)
    if own_ads_set_prices:
        return bidder_codes.astype(np.int64) * item_count + item_codes, item_index
    if bidder_ids.null_count:
        bidder_codes = np.where(bidder_ids.is_null().to_numpy(False), -1 - item_codes, bidder_codes)
    return bidder_codes, item_index


def _encode_ids(ids: pa.Array) -> tuple[np.ndarray, int]:
    """Return a code from 0 for each of `ids`, in which null is one more id, and the number of codes."""
    encoded = ids.dictionary_encode("encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)
