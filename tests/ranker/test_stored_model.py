import pytest
from pydantic import Field

from ltv_ranker.stored_model import StoredModel


class StoredCount(StoredModel):
    row_count: int = Field(alias="rows")


def test_a_field_without_an_alias_is_rejected_at_class_definition():
    with pytest.raises(TypeError, match=r"UnaliasedCount\.day_count needs its stored key"):

        class UnaliasedCount(StoredCount):
            day_count: int = 0


def test_the_stored_key_is_the_alias():
    assert StoredCount(row_count=3).model_dump_json() == '{"rows":3}'
    assert StoredCount.model_validate_json('{"rows":3}').row_count == 3


def test_a_copy_rejects_an_unknown_field():
    with pytest.raises(KeyError, match="no field 'rows'"):
        StoredCount(row_count=3).model_copy(update={"rows": 4})
