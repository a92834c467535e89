"""The check for counts that are landed twice, and that differ in a column that is not loaded, such as a sync's id."""

from ltv_tasks.ingest.row_versions import RowVersions
from ltv_tasks.ingest.split_counts import RESTATEMENT_RATIO
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE

MIN_IMPRESSIONS = 20  # smaller counts are equal by chance
MIN_DISTINCT_COPIES = 3  # within one file, fewer different counts can have twins by chance


def check_repeated_counts(versions: RowVersions) -> Check:
    """Return the check that the rows of `versions` with one item, time and slot look like parts, and not copies."""
    count_key = "item_id, timestamp" + (", slot" if "slot" in versions.columns else "")
    [(total, repeated_across_files, repeated_within_files)] = versions.database.execute(f"""
        with slices as (
            select {count_key}, min(_file) as file, max(impressions) as impressions, max(successes) as successes
            from {versions.select_latest()} group by {count_key}, _slice
            qualify count(*) over (partition by {count_key}) > 1
        ),
        file_totals as (select {count_key}, sum(impressions) as total from slices group by {count_key}, file),
        restated as (
            select sum(total) as total from file_totals group by {count_key}
            having count(*) > 1 and min(total) >= greatest({RESTATEMENT_RATIO} * max(total), {MIN_IMPRESSIONS})
        ),
        copied as (
            select impressions, sum(impressions) as total from slices where impressions >= {MIN_IMPRESSIONS}
            group by {count_key}, file, impressions, successes having count(*) > 1
        )
        select
            (select sum(impressions) from slices),
            (select sum(total) from restated),
            (select sum(total) from copied having count(distinct impressions) >= {MIN_DISTINCT_COPIES})
    """).fetchall()
    return Check(
        name="counts_repeated",
        description="of the impressions in rows with the same item and time, the share whose counts repeat",
        observed=round(max(repeated_across_files or 0, repeated_within_files or 0) / total, 6) if total else 0,
        high=0.5,
        advice="These rows repeat, as after a second sync, and differ in a column that is not loaded, so they would be "
        'added up. Under [tables.counts] in ltv.toml, name that column with columns = { updated_at = "..." }, list '
        f'it under `ignore`, or set repeated_rows = "sum" if the rows are parts of one count. {ACCEPT_ADVICE}',
    )
