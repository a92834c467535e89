import duckdb
import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.auction.assignment import is_in_treatment

USER_IDS = pa.array([f"{number:05d}" for number in range(20_000)] + ["", "Zoë", "a:b"])


def test_the_documented_sql_gives_the_same_groups():
    rule = "select ('0x' || sha256('spring:' || user_id)[:16])::ubigint < 0.3 * 2 ** 64 as treated"
    expected = duckdb.from_arrow(pa.table({"user_id": USER_IDS})).query("users", f"{rule} from users").fetchnumpy()
    assert np.array_equal(is_in_treatment(USER_IDS, "spring", 0.3), expected["treated"])


def test_shares_nest_and_names_are_independent():
    small = is_in_treatment(USER_IDS, "a", 0.1)
    large = is_in_treatment(USER_IDS, "a", 0.5)
    other = is_in_treatment(USER_IDS, "b", 0.5)
    assert (small.mean(), large.mean(), (large & other).mean()) == pytest.approx((0.1, 0.5, 0.25), abs=0.012)
    assert large[small].all()


def test_repeated_null_and_empty_ids_are_assigned_consistently():
    expected = is_in_treatment(USER_IDS[:50], "a", 0.5).tolist()
    chunks = pa.chunked_array([USER_IDS[:50], pa.array([None], pa.string()), USER_IDS[:50]])
    assert is_in_treatment(chunks, "a", 0.5).tolist() == [*expected, False, *expected]
    assert len(is_in_treatment(USER_IDS[:0], "a", 0.5)) == 0
