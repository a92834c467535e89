"""Reading the files of a lake table by the paths and URLs in its metadata."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import S3Credentials, S3Prefix

S3_URL_PATTERN = re.compile(r"s3[an]?://([^/]+)/(.*)", re.DOTALL)  # Hadoop writes s3a://


def normalize_location(location: str) -> str:
    """Return the path or URL `location` as a local path or an s3:// URL."""
    return re.sub("^s3[an]://", "s3://", re.sub("^file:/+", "/", location))


def locate_object(location: str, credentials: S3Credentials | None) -> tuple[S3Prefix, str] | None:
    """Return the bucket and the key of `location`, or None if it is not in S3."""
    match = S3_URL_PATTERN.fullmatch(location)
    return (S3Prefix(f"s3://{match[1]}", credentials), match[2]) if match else None


def read_file(location: str, credentials: S3Credentials | None) -> bytes:
    """Return the content of the local file or the object at `location`."""
    if bucket_and_key := locate_object(location, credentials):
        bucket, key = bucket_and_key
        return bucket.read_object(key)[0]
    return Path(normalize_location(location)).read_bytes()


@contextmanager
def translate_table_errors(subject: str, *error_types: type[Exception]) -> Iterator[None]:
    """Re-raise a missing file and `error_types`, which a damaged table causes, as InvalidInputError on `subject`."""
    translated_types: tuple[type[Exception], ...] = (FileNotFoundError, *error_types)
    try:
        yield
    except InvalidInputError:
        raise
    except translated_types as error:
        cause = str(error).strip().partition("\n")[0]
        raise InvalidInputError(f"{subject} cannot be read. The cause: {cause}") from None
