"""The dbt-duckdb plugin that gives the worker access to dbt's in-memory database. profiles.yml loads it."""

from typing import ClassVar

from dbt.adapters.duckdb.plugins import BasePlugin
from duckdb import DuckDBPyConnection


class Plugin(BasePlugin):
    """Keeps the `connection` that dbt opened last. dbt-duckdb requires this class name."""

    connection: ClassVar[DuckDBPyConnection]

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        """Store `conn`, which dbt-duckdb has just opened."""
        Plugin.connection = conn
