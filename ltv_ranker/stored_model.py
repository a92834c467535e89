"""The base class of every JSON document that one release writes and a later release reads."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel


class StoredModel(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """A model whose stored keys are the aliases of its fields, so that renaming a field changes no stored format.

    Raises:
        TypeError: At class definition, if a field has no explicit alias.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if unaliased := [name for name, field in cls.model_fields.items() if field.alias is None]:
            raise TypeError(f"{cls.__name__}.{unaliased[0]} needs its stored key, as Field(alias=...).")

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy as pydantic does, but raise KeyError for a name in `update` that is not a field."""
        if unknown := set(update or ()) - type(self).model_fields.keys():
            raise KeyError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        return super().model_copy(update=update, deep=deep)
