"""Giving items an `embedding` column: the supplied one, or their encoded texts. Validating `embedding_*` columns."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.embeddings.embedding_cache import encode_with_cache
from ltv_tasks.settings.bandit import TextSettings

TEXT_COLUMNS = ("title", "description")
EXTRA_EMBEDDING_PREFIX = "embedding_"
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
BLOCK_ROWS = 16_384


def add_embeddings(items: pa.Table, settings: TextSettings, cache_directory: Path | None) -> pa.Table:
    """Return `items` with `embedding` as a fixed-size list of float32, null where an item has none.

    Args:
        items: The items. If none has a text or an embedding, the result has no `embedding` column.
        settings: The text model, which is used only if no item has an embedding.
        cache_directory: Where encoded texts are cached. With None, they are cached until the process exits.

    Raises:
        InvalidInputError: A supplied embedding is malformed, or the text model cannot be loaded.
    """
    embeddings = None
    if "embedding" in items.column_names:
        embeddings = _validate_embeddings(items, "embedding")
        items = items.drop_columns("embedding")
    if embeddings is None and any(texts := _join_texts(items)):
        embeddings = encode_with_cache(texts, settings, cache_directory)
    return items if embeddings is None else items.append_column("embedding", embeddings)


def list_embedding_columns(items: pa.Table) -> list[str]:
    """Return the sorted names of the embeddings of `items`: `embedding`, and the `embedding_*` columns of lists."""
    return sorted(
        field.name
        for field in items.schema
        if field.name == "embedding"
        or (field.name.startswith(EXTRA_EMBEDDING_PREFIX) and isinstance(field.type, LIST_TYPES))
    )


def validate_extra_embeddings(items: pa.Table) -> pa.Table:
    """Return `items` with each `embedding_*` column of lists as fixed-size lists of float32, or dropped if it is empty.

    Raises:
        InvalidInputError: An embedding is malformed.
    """
    for name in list_embedding_columns(items):
        if name.startswith(EXTRA_EMBEDDING_PREFIX):
            embeddings = _validate_embeddings(items, name)
            items = items.drop_columns(name)
            if embeddings is not None:
                items = items.append_column(name, embeddings)
    return items


def iterate_vector_blocks(column: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the row indices and vectors of the non-null embeddings in `column`, in blocks that bound the memory."""
    for start in range(0, len(column), BLOCK_ROWS):
        block = column.slice(start, BLOCK_ROWS)
        rows = start + np.flatnonzero(block.is_valid().to_numpy())
        yield rows, pc.list_flatten(block).to_numpy().reshape(len(rows), column.type.list_size)


def _validate_embeddings(items: pa.Table, name: str) -> pa.ChunkedArray | None:
    """Return the column `name` as fixed-size lists, with null for an empty list, or None if it holds no embedding."""
    column = items[name]
    if column.null_count == len(column):
        return None
    try:
        lengths = pc.list_value_length(column)
        width = pc.max(lengths).as_py()
        if not width:
            return None
        if not pc.min(lengths).as_py():
            column = pc.if_else(pc.greater(lengths, 0), column, None)
        column = column.cast(pa.list_(pa.float32(), width))
    except pa.ArrowException as error:
        raise InvalidInputError(
            f"The items' `{name}` column must hold lists of numbers of one length: {error}"
        ) from error
    for rows, vectors in iterate_vector_blocks(column):
        invalid_rows = rows[~np.isfinite(vectors).all(axis=1)]
        if len(invalid_rows):
            raise InvalidInputError(
                f"The `{name}` in row {invalid_rows[0] + 1} of the items has a missing or infinite number."
            )
    return column


def _join_texts(items: pa.Table) -> list[str]:
    columns = [items[name].cast(pa.large_string()).to_pylist() for name in TEXT_COLUMNS if name in items.column_names]
    return [" ".join(filter(None, parts)).strip() for parts in zip(*columns, strict=True)]
