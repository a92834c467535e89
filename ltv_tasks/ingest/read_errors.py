"""Reporting the errors that an invalid file causes as errors of the user's input."""

import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from ltv_ranker.errors import InvalidInputError

WRITE_FAILURE_PATTERN = re.compile("Could not write|No space left|quota exceeded|File too large")


@contextmanager
def translate_read_errors(path: Path | str) -> Iterator[None]:
    """Re-raise an error in reading the file at `path` as an InvalidInputError that names the file.

    Lack of memory and failed writes propagate unchanged, because the file does not cause them.
    """
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{path} cannot be read: {error}") from None
    except UnicodeError:
        raise InvalidInputError(
            f"{path} cannot be read as text. Save it as UTF-8, or set `encoding` in ltv.toml."
        ) from None
    except (duckdb.Error, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, duckdb.OutOfMemoryException) or WRITE_FAILURE_PATTERN.search(str(error)):
            raise
        raise InvalidInputError(
            f"{path} cannot be read. If it is still being copied, run again once it is complete; otherwise replace or "
            f"remove it. The cause: {str(error).splitlines()[0]}"
        ) from None
