import json
import logging
import traceback

import pytest
from sqlalchemy import make_url
from support.logs import get_date, read_rejected_rows, write_settings
from support.postgres import PASSWORD
from support.sources import DatabaseWriter, create_rows, load_rows

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.sources.queries import QuerySource

ONE_ROW = "select 'u' as user_id, 'i' as item_id, timestamp '2025-03-03 10:00' as timestamp"


def write_query(home, connection, query=ONE_ROW, table="impressions", settings=""):
    write_settings(home, f'[tables.{table}]\nconnection = "{connection}"\nquery = {json.dumps(query)}\n{settings}')


def test_postgres_types_load_as_their_text_in_a_file_would(tmp_path, postgres_url):
    query = """
        select 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid as "User ID", 12345678901234567890123 + n as item_id,
            timestamptz '2025-03-03 10:00:00.5+02' as "Shown At", 0.1::real as ecvr, 19.99::numeric(9, 2) as bid,
            case n when 1 then 'NaN' else 1.5 end as user_score, null::int as user_age, '50% :off' as context_offer,
            jsonb_build_object('slot', n + 1) as page
        from generate_series(0, 1) n -- a comment;
    """
    mapping = 'columns = { timestamp = "Shown At" }\nexpressions = { slot = "page.slot" }'
    write_query(tmp_path, postgres_url, query, settings=mapping)
    loaded = load_rows(tmp_path).sort_values("slot").drop(columns=["impression_id", "day"])
    assert loaded.fillna(-1).astype({"timestamp": str}).to_dict("list") == {
        "user_id": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"] * 2,
        "item_id": ["12345678901234567890123", "12345678901234567890124"],
        "timestamp": ["2025-03-03 08:00:00.500"] * 2,
        "bid": [19.99] * 2,
        "ecvr": [0.1] * 2,
        "slot": [1, 2],
        "context_offer": ["50% :off"] * 2,
        "user_score": [1.5, -1],
    }


def test_a_catalog_is_read_at_once_in_chunks_whose_types_differ(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr("ltv_tasks.sources.queries.FETCH_ROW_COUNT", 1)
    query = "values ('a', null, null::jsonb), ('b', 1.5, '7'), ('c', 200.25, '{\"x\": 1}'), ('d', 'NaN', '\"y\"')"
    write_query(tmp_path, postgres_url, f"select * from ({query}) items(item_id, weight, details);", "items")
    loaded = load_rows(tmp_path, "items")
    assert list(loaded.weight.fillna(-1)) == [-1, 1.5, 200.25, -1]
    assert loaded.details.count() == 3


def test_rows_that_arrive_during_a_load_are_never_cached_under_the_listed_checksum(tmp_path, postgres_url, monkeypatch):
    writer = DatabaseWriter(tmp_path, postgres_url)
    writer.append_rows(create_rows(0))
    fetch_file = QuerySource.fetch_file
    with monkeypatch.context() as patch:
        patch.setattr(QuerySource, "fetch_file", lambda *values: writer.delete_rows(["e0-3"]) or fetch_file(*values))
        assert len(load_rows(tmp_path)) == 3
    writer.append_rows(create_rows(0).tail(1))  # a reload of the day restores the listed checksum
    assert len(load_rows(tmp_path)) == 4


def test_a_load_of_one_day_checks_only_that_day_and_its_neighbors(tmp_path, postgres_url):
    writer = DatabaseWriter(tmp_path, postgres_url)
    writer.append_rows(create_rows(0, 2))
    requested_days = (get_date(5), get_date(5))
    assert len(load_rows(tmp_path, requested_days=requested_days)) == 2
    writer.delete_rows(["e0-0"])
    writer.append_rows(create_rows(5, 1))
    assert list(load_rows(tmp_path, requested_days=requested_days).impression_id) == ["e0-0", "e0-1", "e5-0"]
    assert list(load_rows(tmp_path).impression_id) == ["e0-1", "e5-0"]


def test_row_hash_replaces_the_checksum_of_the_whole_row(tmp_path, postgres_url):
    writer = DatabaseWriter(tmp_path, postgres_url)
    writer.append_rows(create_rows(0, 1, version=1))
    write_query(tmp_path, postgres_url, f"table {writer.table_name}", settings='row_hash = "version"')
    load_rows(tmp_path)
    for version, expected_price in ((1, 0.5), (2, 9)):
        writer.execute_sql(f"update {writer.table_name} set price = 9, version = {version}")
        assert list(load_rows(tmp_path).price) == [expected_price]


def test_another_database_is_read_with_its_row_hash_and_times_as_text(tmp_path):
    url = f"sqlite:///{tmp_path}/warehouse.db"
    writer = DatabaseWriter(tmp_path, url)
    writer.append_rows(create_rows(0, 3, version=1))
    writer.execute_sql(f"update {writer.table_name} set timestamp = '2025-03-03T23:00:00-05:00' where user_id = 'u1'")
    writer.execute_sql(f"update {writer.table_name} set timestamp = null where user_id = 'u2'")
    write_query(tmp_path, url, f"select * from {writer.table_name}", settings='row_hash = "version"')
    assert list(map(str, load_rows(tmp_path).timestamp)) == ["2025-03-03 10:00:00", "2025-03-04 04:00:00"]
    assert list(read_rejected_rows(tmp_path).file) == ["the query of impressions (rows without a date)"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select * from absent", 'relation "absent" does not exist'),
        ("select 1 as id", "has no column 'timestamp'. Set `day_column`"),
        ("select 1741000000 as timestamp", "has values such as 1741000000"),
        (f"{ONE_ROW}, 1 as user_id", "repeats a column"),
        (f"{ONE_ROW}, nextval('counter')", "read-only transaction"),
    ],
)
def test_an_unusable_query_is_named_with_its_cause(tmp_path, postgres_url, query, message):
    DatabaseWriter(tmp_path, postgres_url).execute_sql("create sequence if not exists counter")
    write_query(tmp_path, postgres_url, query)
    with pytest.raises(InvalidInputError, match=message):
        load_rows(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "error_type", "message"),
    [
        (PASSWORD, f"{PASSWORD}2", OSError, "password authentication failed"),
        (PASSWORD, f"a@{PASSWORD}", InvalidInputError, "write @ as %40"),
        ("postgresql://", "password=", InvalidInputError, "neither the id of an Airflow connection nor a URL"),
        ("postgresql", "unknown", InvalidInputError, "Set `row_hash`"),
    ],
)
def test_an_error_never_shows_the_password(tmp_path, postgres_url, old, new, error_type, message):
    write_query(tmp_path, postgres_url.replace(old, new))
    with pytest.raises(error_type, match=message) as error:
        load_rows(tmp_path)
    assert PASSWORD not in "".join(traceback.format_exception(error.value))


def test_the_password_is_in_no_log_and_no_derived_file(tmp_path, postgres_url, caplog):
    caplog.set_level(logging.DEBUG)
    write_query(tmp_path, postgres_url.replace("postgresql:", "postgres:"))
    assert len(load_rows(tmp_path)) == 1
    assert PASSWORD not in caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    assert files == [tmp_path / "ltv.toml"]


@pytest.mark.parametrize("is_task", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_connection_id_is_read_from_airflow(tmp_path, postgres_url, monkeypatch, is_task):
    url = make_url(postgres_url)
    connection = {"conn_type": "postgres", "login": url.username, "password": PASSWORD, "host": url.host}
    connection |= {"port": url.port, "schema": url.database, "extra": {"application_name": "from Airflow"}}
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "team"))
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))
    if is_task:
        monkeypatch.setenv("AIRFLOW_CTX_TASK_ID", "load")
    write_query(tmp_path, "warehouse", f"{ONE_ROW}, current_setting('application_name') as context_client")
    assert list(load_rows(tmp_path).context_client) == ["from Airflow"]
    write_query(tmp_path, "absent")
    with pytest.raises(InvalidInputError, match="Add that connection in Airflow"):
        load_rows(tmp_path)
