"""Connecting to the database that a table's `connection` names. No error message repeats a secret."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.connections import read_airflow_connection
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.sources.query_values import EncodedJson

CONNECTION_ID_PATTERN = re.compile(r"[\w.-]+")
DIALECT_ALIASES = {"postgres": "postgresql"}
SECRET_OPTION_PATTERN = re.compile("pass|pwd|secret|token|key|credential", re.IGNORECASE)


def resolve_url(workspace: Workspace, connection: str) -> URL:
    """Return the URL of `connection`, which is a SQLAlchemy URL or the id of a connection in Airflow.

    Raises:
        InvalidInputError: If it is neither.
    """
    if CONNECTION_ID_PATTERN.fullmatch(connection):
        stored = read_airflow_connection(workspace, connection)
        options = {name: str(value) for name, value in stored.extra_dejson.items()}
        url = URL.create(
            stored.conn_type, stored.login, stored.password, stored.host, stored.port, stored.schema_name, options
        )
    else:
        url = _parse_url(connection)
    return url.set(drivername=DIALECT_ALIASES.get(url.drivername, url.drivername))


@contextmanager
def connect_to_warehouse(url: URL, subject: str) -> Iterator[Connection]:
    """Yield a connection to `url` whose transaction is rolled back. Error messages start with `subject`.

    Raises:
        OSError: If the database cannot be reached, refuses the login or aborts a statement, so that a task is retried.
        InvalidInputError: If no driver is installed, or a statement is invalid.
    """
    options = {"json_deserializer": EncodedJson} if url.get_backend_name() == "postgresql" else {}
    try:
        engine = create_engine(url, poolclass=NullPool, **options)
    except ArgumentError, ImportError:
        package = "ltv-pipeline[postgres]" if url.drivername == "postgresql" else "its SQLAlchemy dialect"
        raise InvalidInputError(f"{subject} needs a driver for {url.drivername}. Install {package}.") from None
    try:
        # Without parameters, the driver leaves a % in the user's SQL alone.
        with engine.connect().execution_options(no_parameters=True, postgresql_readonly=True) as connection:
            yield connection
    except DBAPIError as error:
        error_type = OSError if isinstance(error, OperationalError) else InvalidInputError
        cause = _mask_secrets(str(error.orig), url).strip().partition("\n")[0]
        raise error_type(f"{subject} failed: {cause}") from None


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        url = None
    # With an unescaped @, the end of the password would become the host name, which errors quote.
    if url is None or "@" in f"{url.host}{url.database}":
        raise InvalidInputError(
            "`connection` in ltv.toml is neither the id of an Airflow connection nor a URL such as "
            "postgresql://user:password@host/database. In a password, write @ as %40."
        )
    return url


def _mask_secrets(message: str, url: URL) -> str:
    options = url.normalized_query
    secrets = [
        url.password,
        *(value for name in options if SECRET_OPTION_PATTERN.search(name) for value in options[name]),
    ]
    for secret in filter(None, secrets):
        message = message.replace(secret, "***")
    return message
