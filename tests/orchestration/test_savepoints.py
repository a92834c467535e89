import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text

from ltv_tasks.orchestration.savepoints import lock_before_savepoints


def test_a_savepoint_holds_the_write_lock_between_its_read_and_its_write(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/airflow.db")
    lock_before_savepoints()
    with closing(sqlite3.connect(tmp_path / "airflow.db", timeout=0, isolation_level=None)) as scheduler:
        scheduler.executescript("pragma journal_mode = wal; create table runs (day)")
        with engine.begin() as api_server:
            for day in (1, 2):
                with api_server.begin_nested():
                    api_server.execute(text("select * from runs")).all()
                    with pytest.raises(sqlite3.OperationalError, match="locked"):
                        scheduler.execute("insert into runs values (0)")
                    api_server.execute(text("insert into runs values (:day)"), {"day": day})
                assert scheduler.execute("select * from runs").fetchall() == [], "the transaction is atomic"
        assert scheduler.execute("select * from runs").fetchall() == [(1,), (2,)]
