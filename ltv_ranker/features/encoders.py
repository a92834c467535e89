"""The encoders that turn feature columns into the numbers and codes that the network reads.

A missing or unseen value becomes zero, which the network treats as a typical value.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.lookup import look_up_indices
from ltv_ranker.request_values import normalize_categories, parse_vectors
from ltv_ranker.stored_model import StoredModel


class NumberEncoder(StoredModel):
    """Encodes the numeric column `name` by linear interpolation from `knots` to `scores`.

    A score is halfway between a z-score and a normal score, which limits the influence of skew and outliers and keeps
    the order of distances. With `has_missing_indicator`, a second output is 1 where the value is missing.
    """

    kind: Literal["number"] = Field("number", alias="kind")
    name: str = Field(alias="name")
    knots: list[float] = Field(alias="knots")
    scores: list[float] = Field(alias="scores")
    has_missing_indicator: bool = Field(alias="can_miss")

    @property
    def output_names(self) -> list[str]:
        """The name of each output column."""
        return [self.name, f"{self.name} is missing"] if self.has_missing_indicator else [self.name]

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots), np.array(self.scores)

    def encode(self, column: pa.Array) -> np.ndarray:
        """Encode `column` as float32 with shape [row, output]."""
        values = convert_to_floats(column)
        encoded = np.zeros((len(column), 2 if self.has_missing_indicator else 1), np.float32)
        is_known = np.isfinite(values)
        np.copyto(encoded[:, 0], np.interp(values, *self._curve), where=is_known)
        if self.has_missing_indicator:
            encoded[:, 1] = ~is_known
        return encoded


class VectorEncoder(StoredModel):
    """Encodes the embedding column `name`: subtracts `mean`, and projects on the principal components `axes`."""

    kind: Literal["vector"] = Field("vector", alias="kind")
    name: str = Field(alias="name")
    mean: list[float] = Field(alias="mean")
    axes: list[list[float]] = Field(alias="axes")

    @property
    def output_names(self) -> list[str]:
        """The name of each output column."""
        return [f"{self.name}[{axis}]" for axis in range(len(self.axes))]

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.mean, np.float32), np.array(self.axes, np.float32).T

    def encode(self, column: pa.Array) -> np.ndarray:
        """Encode `column` as float32 with shape [row, axis], clipped to ±5."""
        column = parse_vectors(column)
        encoded = np.zeros((len(column), len(self.axes)), np.float32)
        if column.null_count < len(column):
            mean, axes = self._projection
            is_known = column.is_valid().to_numpy(zero_copy_only=False)
            vectors = convert_to_matrix(column.drop_null(), len(mean))
            encoded[is_known] = np.clip((vectors - mean) @ axes, -5, 5)
        return encoded


class CategoryEncoder(StoredModel):
    """The `values` of the categorical column `name` that have a code of their own."""

    name: str = Field(alias="name")
    values: list[str] = Field(alias="values")


class TableEncoder(StoredModel):
    """The encoders of all features of one table: `numbers` for numbers and embeddings, and `categories`."""

    numbers: list[Annotated[NumberEncoder | VectorEncoder, Field(discriminator="kind")]] = Field(alias="numbers")
    categories: list[CategoryEncoder] = Field(alias="categories")

    @cached_property
    def number_names(self) -> list[str]:
        """The name of each numeric output column."""
        return [name for feature in self.numbers for name in feature.output_names]

    @property
    def code_names(self) -> list[tuple[str, str]]:
        """The feature and the value of each code from 1 on. Code 0 is any value that is missing, rare or new."""
        return [(feature.name, value) for feature in self.categories for value in feature.values]

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        codes: dict[str, dict[str, int]] = {feature.name: {} for feature in self.categories}
        for code, (name, value) in enumerate(self.code_names, 1):
            codes[name][value] = code
        return codes

    @cached_property
    def _column_encoders(self) -> dict[str, Callable[[pa.Array], np.ndarray]]:
        number_encoders = {feature.name: feature.encode for feature in self.numbers}
        category_encoders = {name: partial(_encode_category, codes) for name, codes in self._codes.items()}
        return {**number_encoders, **category_encoders}

    def encode_columns(self, columns: dict[str, pa.Array]) -> dict[str, np.ndarray]:
        """Encode each feature among `columns` with shape [row, output]. `encode` accepts rows of the results."""
        return {
            name: _encode_column(name, encode, columns[name])
            for name, encode in self._column_encoders.items()
            if name in columns
        }

    def encode(self, columns: dict[str, pa.Array | np.ndarray], row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and the codes of `columns`, which have `row_count` rows. An absent feature is all null.

        A NumPy array among `columns` is already encoded. Both results have at least one column, because an exported
        network cannot take an empty input.

        Raises:
            InvalidInputError: If a column cannot be converted to its feature's type.
        """
        encoded_columns = []
        for name, encode in self._column_encoders.items():
            column = columns[name] if name in columns else pa.nulls(row_count)
            encoded_columns.append(column if isinstance(column, np.ndarray) else _encode_column(name, encode, column))
        numbers = encoded_columns[: len(self.numbers)]
        codes = encoded_columns[len(self.numbers) :]
        return (
            np.concatenate(numbers, 1) if numbers else np.zeros((row_count, 1), np.float32),
            np.concatenate(codes, 1) if codes else np.zeros((row_count, 1), np.int32),
        )


def _encode_column(name: str, encode: Callable[[pa.Array], np.ndarray], column: pa.Array) -> np.ndarray:
    try:
        return encode(column)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InvalidInputError(
            f"The feature {name!r} is not of the kind that the model was trained on: {error}"
        ) from None


def _encode_category(codes_by_value: dict[str, int], column: pa.Array) -> np.ndarray:
    """Look up each value as it is, and if that fails as the loader would have stored it, such as "7.0" as "7"."""
    if pa.types.is_nested(column.type):
        column = normalize_categories(column)
    codes = look_up_indices(codes_by_value, column, 0).astype(np.int32)
    if np.count_nonzero(codes) + column.null_count < len(codes):
        rows = np.flatnonzero(codes == 0)
        codes[rows] = look_up_indices(codes_by_value, normalize_categories(column.take(rows)), 0)
    return codes[:, None]


def convert_to_floats(column: pa.Array) -> np.ndarray:
    """Return `column` as float64, with NaN for null."""
    if not isinstance(column, pa.DoubleArray):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(False)


def convert_to_matrix(column: pa.Array, width: int) -> np.ndarray:
    """Return the lists in `column` as float32 with shape [row, `width`], with 0 for values that are not finite."""
    values = column.cast(pa.list_(pa.float32(), width)).flatten().to_numpy(False)
    return np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, width)
