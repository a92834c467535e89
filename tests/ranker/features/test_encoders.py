import pyarrow as pa
import pytest

from ltv_ranker.features.encoders import CategoryEncoder, TableEncoder, VectorEncoder


@pytest.mark.parametrize(
    ("values", "expected_codes"),
    [
        (["7", "7.0", "True", '["red","sale"]', "new", None], [1, 1, 2, 3, 0, 0]),
        ([["red", "sale"], [], None], [3, 0, 0]),
    ],
)
def test_a_category_has_the_code_of_the_value_that_the_loader_stores(values, expected_codes):
    encoder = TableEncoder(numbers=[], categories=[CategoryEncoder(name="x", values=["7", "true", "[red, sale]"])])
    assert encoder.encode({"x": pa.array(values)}, len(values))[1].ravel().tolist() == expected_codes


def test_a_vector_may_be_text():
    encoder = VectorEncoder(name="x", mean=[0, 1], axes=[[1, 1]])
    assert encoder.encode(pa.array(["[1. 2.]", None])).tolist() == [[2], [0]]
