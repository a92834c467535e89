"""A simulated marketplace logged as a retailer would log it: events in a Delta table, and orders in a database."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from deltalake import write_deltalake
from sqlalchemy import NullPool, create_engine

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.database import open_connection
from ltv_tasks.simulation.marketplace import simulate
from ltv_tasks.simulation.world import REALISTIC_OPTIONS

SLOT_COUNT = 4
ANONYMOUS_SHARE = 0.25
CLICKS_PER_CONVERSION = 3  # as in `draw_responses`. It turns bids per conversion into the same auction per click.

VIEWS_SQL = f"""
    create table views as
    select *, case when md5_number_lower(user_id) % 100 >= {100 * ANONYMOUS_SHARE} then user_id end as customer_id
    from impressions"""
AD_SQL = f"""
    item_id as product_id,
    request_id as page_id,
    round(1e6 * bid / {CLICKS_PER_CONVERSION})::bigint as bid_micros,
    least(1, {CLICKS_PER_CONVERSION} * ecvr) as predicted_ctr"""
EVENTS_SQL = f"""
    select *, event_time::date as event_date
    from (
        select
            'view' as event_type, timestamp as event_time, impression_id, customer_id, slot, {AD_SQL},
            round(1e6 * price / {CLICKS_PER_CONVERSION})::bigint as price_micros,
            {{segment: user_segment, loyalty: user_loyalty}} as visitor
        from views
        union all by name
        select 'click' as event_type, timestamp + interval 1 second as event_time, impression_id, customer_id
        from views
        where clicked
        union all by name
        select 'bid' as event_type, event_time, {AD_SQL}
        from candidates
        join (select request_id, min(timestamp) as event_time from views group by all) using (request_id)
    )
    where event_time::date <= (select max(timestamp)::date from views)
    order by event_time"""
ORDERS_SQL = """
    select
        md5(conversion_id) as order_id, customer_id, item_id as product_id, conversions.timestamp as ordered_at,
        value as amount
    from conversions
    join views using (impression_id)"""
PRODUCTS_SQL = """
    select
        item_id as product_id, bidder_id as seller_id, valid_from as listed_at, category, rating, discount, list_price
    from items"""


def simulate_retailer(events_directory: Path, database_url: str, days: int = 20, users: int = 4000) -> None:
    """Simulate `days` days of a shop that starts with `users` users, and bills four ad slots by click.

    Args:
        events_directory: Becomes a Delta table of views, clicks and bids. A quarter of the visitors has no customer_id.
        database_url: The SQLAlchemy URL of a database that receives the tables `orders` and `products`. An order has
            no impression id, and a refund is an order with a negative amount.

    Raises:
        ValueError: If the database already has one of those tables.
        deltalake.exceptions.DeltaError: If `events_directory` already is a table.
    """
    with TemporaryDirectory() as directory, open_connection(Path(directory, "spill")) as database:
        simulate(Path(directory), days, **{**REALISTIC_OPTIONS, "users": users, "slots": SLOT_COUNT})
        for table in ("impressions", "conversions", "candidates", "items"):
            scan_sql = sql.scan_parquet(Path(directory, "landing", table).iterdir())
            database.execute(f"create view {table} as from {scan_sql}")
        database.execute(VIEWS_SQL)
        with create_engine(database_url, poolclass=NullPool).begin() as connection:
            for table, query in {"orders": ORDERS_SQL, "products": PRODUCTS_SQL}.items():
                database.sql(query).df().to_sql(table, connection, index=False)
            write_deltalake(events_directory, pa.table(database.sql(EVENTS_SQL)), partition_by=["event_date"])
