"""Making the API server's savepoints wait for SQLite's write lock.

Airflow creates each run of a backfill in a savepoint that reads and then writes. SQLite fails such a write immediately
if the scheduler wrote in between. Airflow then deletes the runs created so far, and the scheduler crashes without them.
"""

from sqlalchemy import Connection, Engine, event


def lock_before_savepoints() -> None:
    """Make every SQLite engine of this process acquire the write lock before a savepoint. It is idempotent."""
    if not event.contains(Engine, "savepoint", _acquire_write_lock):
        event.listen(Engine, "savepoint", _acquire_write_lock)


def _acquire_write_lock(connection: Connection, savepoint_name: str | None) -> None:
    if connection.dialect.driver == "pysqlite" and not connection.connection.in_transaction:
        connection.exec_driver_sql("begin immediate")
