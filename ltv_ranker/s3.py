"""A key prefix in S3-compatible storage. No error message repeats its credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from http import HTTPStatus
from http.client import responses
from io import BytesIO
from pathlib import Path
from typing import Any

from ltv_ranker.errors import InvalidInputError

S3_SCHEME = "s3://"
# Without one of these the library would query the instance metadata service, which times out outside a cloud.
ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
)
# A profile under ~/.aws would replace the role, or the endpoint, that the variables name.
# Each of botocore's settings is (key in a profile, environment variable, default, conversion).
SESSION_VARIABLES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
    "ec2_metadata_service_endpoint": (None, "AWS_METADATA_ENDPOINT", None, None),
}
DEFAULT_REGION = "us-east-1"
DIRECTORY_MARKER_SUFFIXES = ("/", "_$folder$")
DOWNLOAD_CHUNK_BYTES = 2**20
CACHED_CLIENT_COUNT = 8
ACCESS_ADVICE = "Check the credentials, and their permissions on the bucket."
ADDRESS_ADVICE = "Check the bucket's name, AWS_ENDPOINT_URL and AWS_REGION, and that the server is running."


@dataclass(frozen=True)
class S3Credentials:
    """The access keys, the endpoint and the region of an S3 client. None stands for the value in the environment."""

    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    endpoint_url: str | None = field(default=None, repr=False)
    region: str | None = None


def resolve_credentials(url: str, credentials: S3Credentials | None) -> S3Credentials:
    """Complete `credentials` from the AWS_* variables. The keys stay None if the variables name a role.

    Raises:
        InvalidInputError: If there is neither an access key nor a role with which to read `url`.
    """
    credentials = credentials or S3Credentials()
    if not credentials.access_key_id:  # the three values are valid only together
        credentials = replace(
            credentials,
            access_key_id=_read_variable("AWS_ACCESS_KEY_ID"),
            secret_access_key=_read_variable("AWS_SECRET_ACCESS_KEY"),
            session_token=_read_variable("AWS_SESSION_TOKEN", "AWS_TOKEN"),
        )
    if not ((credentials.access_key_id and credentials.secret_access_key) or _read_variable(*ROLE_VARIABLES)):
        raise InvalidInputError(
            f"{url} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or name an Airflow connection in storage.connection."
        )
    endpoint_url = credentials.endpoint_url or _read_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    region = credentials.region or _read_variable("AWS_REGION", "AWS_DEFAULT_REGION")
    return replace(credentials, endpoint_url=endpoint_url, region=region)


def _read_variable(*names: str) -> str | None:
    """Return the first non-empty value of the environment variables `names`."""
    return next(filter(None, map(os.environ.get, names)), None)


class ObjectChangedError(OSError):
    """The object has changed since it was read or listed."""


class S3Prefix:
    """The objects under `url`, which has the form s3://bucket/prefix. Keys are relative to it.

    Raises:
        InvalidInputError: From the constructor, if neither `credentials` nor the environment has any.
        OSError: From any method, if the request fails. It is PermissionError if access is denied. It is
            FileNotFoundError if the key does not exist, but not for a missing bucket or a proxy's 404.
    """

    def __init__(self, url: str, credentials: S3Credentials | None = None) -> None:
        self.url = url.removesuffix("/")
        self._bucket_name, _, self._prefix = f"{self.url}/".removeprefix(S3_SCHEME).partition("/")
        with self._translate_errors():
            self._client = _get_client(resolve_credentials(url, credentials), os.getpid())

    def list_objects(self) -> dict[str, tuple[str, float]]:
        """Return each key's ETag and modification time in Unix seconds, without directory markers."""
        return {
            entry["Key"].removeprefix(self._prefix): (
                entry.get("ETag") or str(entry["LastModified"]),
                entry["LastModified"].timestamp(),
            )
            for entry in self._list_entries()
            if not entry["Key"].endswith(DIRECTORY_MARKER_SUFFIXES)
        }

    def has_directory_marker(self) -> bool:
        """Return whether the prefix has an empty object with which a console or Hadoop creates a directory."""
        return any(entry["Key"].endswith(DIRECTORY_MARKER_SUFFIXES) for entry in self._list_entries())

    def read_object(self, key: str) -> tuple[bytes, str | None]:
        """Return the content of the object `key`, and its ETag."""
        with self._translate_errors():
            response = self._client.get_object(**self._locate_object(key))
            return response["Body"].read(), response.get("ETag")

    def download_object(self, key: str, target: Path, etag: str | None = None) -> None:
        """Stream the object `key` to the file `target`. Raise ObjectChangedError if it no longer has `etag`."""
        condition = {"IfMatch": etag} if etag else {}
        with self._translate_errors(), target.open("wb") as file:
            response = self._client.get_object(**self._locate_object(key), **condition)
            file.writelines(response["Body"].iter_chunks(DOWNLOAD_CHUNK_BYTES))

    def put_object(self, key: str, content: bytes | Path) -> None:
        """Write `content`, which is bytes or the path of a file, to the object `key`."""
        with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file, self._translate_errors():
            self._client.upload_fileobj(file, **self._locate_object(key))

    def put_object_if_unchanged(self, key: str, content: bytes, etag: str | None) -> None:
        """Write `content` to the object `key` if it still has `etag` or, if `etag` is None, does not exist.

        Raises:
            ObjectChangedError: If that condition does not hold, and the object has other content.
        """
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            with self._translate_errors():
                self._client.put_object(**self._locate_object(key), Body=content, **condition)
        except ObjectChangedError:
            # If the response to a successful write was lost, the client's retry fails on that write's own ETag.
            if self.read_object(key)[0] != content:
                raise

    def delete_object(self, key: str) -> None:
        """Delete the object `key`, if it exists."""
        with self._translate_errors():
            self._client.delete_object(**self._locate_object(key))

    def is_versioned(self, key: str) -> bool:
        """Return whether the bucket keeps earlier versions of the object `key`. It needs only permission to read."""
        with self._translate_errors():
            response = self._client.get_object(**self._locate_object(key))
            response["Body"].close()
        return "VersionId" in response

    def delete_noncurrent_versions(self, key_prefix: str) -> None:
        """Delete the overwritten and deleted versions of the objects whose keys start with `key_prefix`."""
        with self._translate_errors():
            paginator = self._client.get_paginator("list_object_versions")
            pages = list(paginator.paginate(Bucket=self._bucket_name, Prefix=self._prefix + key_prefix))
            for entry in (entry for page in pages for entry in page.get("Versions", []) if not entry["IsLatest"]):
                self._client.delete_object(Bucket=self._bucket_name, Key=entry["Key"], VersionId=entry["VersionId"])

    def _locate_object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket_name, "Key": self._prefix + key}

    def _list_entries(self) -> list[dict[str, Any]]:
        with self._translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket_name, Prefix=self._prefix
            )
            return [entry for page in pages for entry in page.get("Contents", [])]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise boto3's errors as OSError with only the error code, because a response can quote the access key."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status == HTTPStatus.PRECONDITION_FAILED or code == "ConditionalRequestConflict":
                raise ObjectChangedError(f"Another process changed {self.url} concurrently. Run again.") from None
            if code == "NoSuchKey":
                raise FileNotFoundError(f"A file is missing from {self.url}.") from None
            cause = f"{status} {responses.get(status, '')}" + (f", {code}" if code.isalpha() else "")
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise PermissionError(f"{self.url} cannot be used ({cause}). {ACCESS_ADVICE}") from None
            raise OSError(f"{self.url} cannot be used ({cause}). {ADDRESS_ADVICE}") from None
        except BotoCoreError as error:
            raise OSError(f"{self.url} cannot be used ({type(error).__name__}). {ADDRESS_ADVICE}") from None


@lru_cache(CACHED_CLIENT_COUNT)
def _get_client(credentials: S3Credentials, process_id: int) -> Any:
    """Return the client for `credentials`. It is cached by `process_id` too, as a fork must not share connections."""
    import boto3
    import botocore.session
    from botocore.config import Config

    session = botocore.session.Session(SESSION_VARIABLES)
    session.set_config_variable("region", credentials.region or DEFAULT_REGION)
    session.get_component("credential_provider").remove("boto-config")  # ~/.boto and /etc/boto.cfg
    config = Config(
        defaults_mode="legacy",  # "auto" would query the instance metadata service
        connect_timeout=5,
        read_timeout=60,
        retries={"mode": "standard", "total_max_attempts": 4},
        # Many S3-compatible servers reject the checksums that Amazon's clients send by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        return boto3.Session(botocore_session=session).client(
            "s3",
            aws_access_key_id=credentials.access_key_id,
            aws_secret_access_key=credentials.secret_access_key,
            aws_session_token=credentials.session_token,
            endpoint_url=credentials.endpoint_url,
            config=config,
        )
    except ValueError:  # its message repeats the endpoint, which may contain a password
        raise InvalidInputError(
            "The S3 endpoint or region is malformed. Set AWS_ENDPOINT_URL to a URL such as https://s3.example.com."
        ) from None
