"""The cache of encoded texts: one SQLite file for each model, keyed by a hash of the text.

SQLite's transactions keep the cache consistent under concurrent writers and killed ones.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from ltv_tasks.embeddings.model_files import get_model_identity
from ltv_tasks.settings.bandit import TextSettings

LOOKUP_BATCH_ROWS = 4096
ENCODE_BATCH_ROWS = 8192  # each batch is committed, so an interrupted run keeps its work
LOCK_TIMEOUT_SECONDS = 600
ENCODER_VERSION = 2  # increased whenever a model's vectors change; version 1 skipped prompts and dense layers


def encode_with_cache(texts: Sequence[str], settings: TextSettings, directory: Path | None) -> pa.ChunkedArray:
    """Return the embedding of each of `texts`, or null for an empty text.

    Args:
        texts: The texts, of which at least one is not empty.
        settings: The text model. It is loaded only if a text is not in the cache.
        directory: The cache's directory. With None, it is a temporary one that lasts until the process exits.

    Raises:
        InvalidInputError: The text model cannot be loaded.
    """
    directory = directory or Path(_get_process_cache_directory().name)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{get_model_identity(settings)}-{ENCODER_VERSION}.sqlite"
    keys = [hashlib.blake2b(text.encode(), digest_size=16).digest() if text else None for text in texts]
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
        connection.execute("pragma page_size = 32768")
        connection.execute("create table if not exists vectors (key blob primary key, vector blob not null)")
        if uncached_texts := _find_uncached_texts(connection, keys, texts):
            _encode_and_store(connection, uncached_texts, settings)
        (vector_bytes,) = connection.execute("select length(vector) from vectors limit 1").fetchone()
        return pa.chunked_array(
            _read_vectors(connection, batch, vector_bytes) for batch in batched(keys, LOOKUP_BATCH_ROWS, strict=False)
        )


@cache
def _get_process_cache_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="ltv-embeddings-")


def _find_uncached_texts(
    connection: sqlite3.Connection, keys: Sequence[bytes | None], texts: Sequence[str]
) -> dict[bytes, str]:
    cached_keys = {key for (key,) in connection.execute("select key from vectors")}
    return {key: text for key, text in zip(keys, texts, strict=True) if key and key not in cached_keys}


def _encode_and_store(connection: sqlite3.Connection, texts: dict[bytes, str], settings: TextSettings) -> None:
    from ltv_tasks.embeddings.text_encoder import TextEncoder

    encoder = TextEncoder(settings)
    keys_by_length = sorted(texts, key=lambda key: len(texts[key]))
    for keys in batched(keys_by_length, ENCODE_BATCH_ROWS, strict=False):
        vectors = encoder.encode_texts([texts[key] for key in keys])
        rows = zip(keys, map(bytes, vectors), strict=True)
        with connection:
            connection.executemany("insert or ignore into vectors values (?, ?)", rows)


def _read_vectors(
    connection: sqlite3.Connection, keys: Sequence[bytes | None], vector_bytes: int
) -> pa.FixedSizeListArray:
    placeholders = ",".join("?" for _ in keys)
    vectors = dict(connection.execute(f"select key, vector from vectors where key in ({placeholders})", keys))
    vectors[None] = bytes(vector_bytes)
    values = np.frombuffer(b"".join(vectors[key] for key in keys), np.float32)
    is_null = pa.array([key is None for key in keys])
    return pa.FixedSizeListArray.from_arrays(values, vector_bytes // values.itemsize, mask=is_null)
