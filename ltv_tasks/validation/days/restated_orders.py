"""The check for orders that would count twice, because nothing says which of their versions is the later one."""

from ltv_tasks.ingest.row_versions import RowVersions
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE


def check_restated_orders(versions: RowVersions, max_count: int) -> Check:
    """Return the check that at most `max_count` orders of `versions` have several times, or differ between files.

    Rows of one order that have one time and are in one file are its lines, whose values add up.
    """
    order_key = ", ".join(column for column in versions.key_columns if column not in ("timestamp", "value"))
    is_counted = "conversion_id is not null and value >= 0" + (" and is_deleted is not true" * versions.has_deletions)
    [(restated_count,)] = versions.database.execute(f"""
        with orders_by_file as (
            select {order_key}, count(distinct timestamp) as time_count, sum(distinct hash(timestamp, value)) as content
            from {versions.select_latest()} where {is_counted} group by {order_key}, _file
        )
        select count(*) from (
            select 1 from orders_by_file group by {order_key} having max(time_count) > 1 or count(distinct content) > 1
        )
    """).fetchall()
    return Check(
        name="orders_restated",
        description="orders that occur with different values or times",
        observed=restated_count,
        high=max_count,
        advice="Their values would be added up. Under [tables.conversions] in ltv.toml, say which version counts with "
        'columns = { updated_at = "..." } or repeated_rows = "last_file". If the rows are different orders, list '
        f"conversion_id under `ignore`. {ACCEPT_ADVICE}",
    )
