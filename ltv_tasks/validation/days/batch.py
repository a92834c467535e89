"""Checks of the valid rows of a day, a table or a file that need no baseline."""

from collections.abc import Iterator

from ltv_ranker.schemas import GENERATED_ID_PREFIX
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batch_merger import BatchMerger
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE, BUILD_ADVICE, REPLACE_FILE_ADVICE
from ltv_tasks.validation.days.rejections import RejectedRows
from ltv_tasks.validation.days.repeated_counts import check_repeated_counts
from ltv_tasks.validation.days.restated_orders import check_restated_orders

MAX_NAMED_FILES = 3
MIN_SNAPSHOT_ROWS = 10  # a smaller catalog can halve from one day to the next
MIN_CLICKS = 5  # fewer can be most of the known outcomes by chance


def check_batch(
    merger: BatchMerger, batch: Batch, embedding_columns: list[str], *, has_converted_column: bool, needs_ids: bool
) -> Iterator[Check]:
    """Yield the checks of `batch` alone.

    Args:
        merger: The merger that computed `batch`.
        batch: The rows to check.
        embedding_columns: The columns whose lists must all have one length.
        has_converted_column: Whether any impression of the log has a value of `converted`.
        needs_ids: Whether conversions or clicks refer to the impressions by impression_id.
    """
    batches = merger.batches
    yield from RejectedRows(batches, batch).check_losses("rows_set_aside")
    yield check_has_rows(batch)
    if not batch.row_count:
        return
    if batch.table == "impressions":
        if has_converted_column:
            yield _check_outcomes_present(merger, batch)
        if needs_ids:
            yield _check_impression_ids(merger, batch)
        if 0 < batch.count_nulls("clicked") < batch.row_count:
            yield _check_absent_clicks(batches, batch)
    if batch.table == "counts" and batches.workspace.settings.tables.counts.repeated_rows != "sum":
        yield check_repeated_counts(merger.read_versions(batch))
    if batch.table == "conversions" and {"conversion_id", "value"} <= batch.value_counts.keys():
        max_count = int(batches.workspace.settings.checks.conflict_share * batch.row_count)
        yield check_restated_orders(merger.read_versions(batch), max_count)
    if batch.is_snapshots:
        yield from _check_snapshot_size(batches, batch)
    for column in embedding_columns:
        if column in batch.value_counts:
            yield _check_embedding_length(merger, batch, column)


def check_has_rows(batch: Batch) -> Check:
    """Return the check that `batch` has at least one valid row."""
    return Check(name="has_rows", description="valid rows", observed=batch.row_count, low=1, advice=REPLACE_FILE_ADVICE)


def check_ids_match(batches: BatchStore, batch: Batch, impression_batches: list[Batch]) -> Iterator[Check]:
    """Yield the check that `batch`, the items or the users table, has an id that occurs in `impression_batches`."""
    id_column = next(iter(batch.value_counts))
    impressions = sql.scan_parquet(map(batches.get_path, impression_batches))
    match_count = _count_rows(batches, batch, f"{id_column} in (select {id_column} from {impressions})")
    yield Check(
        name="ids_match",
        description=f"rows whose {id_column} occurs in the first or the last complete day of impressions",
        observed=match_count,
        low=1,
        advice=f"No impression would get these features. Use the same id format in both tables. {ACCEPT_ADVICE}",
        sample=[] if match_count else batches.sample_rows(batch, f"order by {id_column}"),
    )


def _check_outcomes_present(merger: BatchMerger, batch: Batch) -> Check:
    missing_count = batch.count_nulls("converted")
    condition = "converted is null" if "converted" in batch.value_counts else "true"
    files = _name_files(merger, batch, condition) if missing_count else "the day"
    return Check(
        name="outcomes_present",
        description="impressions without a value of `converted`, which other files have",
        observed=missing_count,
        high=0,
        advice=f"An empty outcome is not a zero. Land {files} again with that column. If it is logged only where true, "
        f'set expressions = {{ converted = "coalesce(converted, false)" }} under [tables.impressions]. {BUILD_ADVICE}',
        sample=merger.batches.sample_rows(batch, f"where {condition} order by timestamp") if missing_count else [],
    )


def _check_impression_ids(merger: BatchMerger, batch: Batch) -> Check:
    has_generated_id = f"starts_with(impression_id, {sql.quote_literal(GENERATED_ID_PREFIX)})"
    missing_count = _count_rows(merger.batches, batch, has_generated_id)
    files = _name_files(merger, batch, has_generated_id) if missing_count else "the day"
    return Check(
        name="impression_ids_present",
        description="impressions without an impression_id, to which no conversion or click can be matched",
        observed=missing_count,
        high=int(merger.batches.workspace.settings.checks.set_aside_share * batch.row_count),
        advice=f"Land {files} again with the ids that the conversions and clicks use, or name their column under "
        f"`columns` in ltv.toml. {BUILD_ADVICE}",
    )


def _check_absent_clicks(batches: BatchStore, batch: Batch) -> Check:
    return Check(
        name="clicks_only_where_true",
        description="clicks among the impressions that have a value of `clicked`, while others have none",
        observed=_count_rows(batches, batch, "clicked"),
        high=max(MIN_CLICKS, batch.value_counts["clicked"] // 2),
        advice="An empty `clicked` counts as unknown, since the log also has false. If it means no click, set "
        f'expressions = {{ clicked = "coalesce(clicked, false)" }} under [tables.impressions] in ltv.toml. '
        f"{ACCEPT_ADVICE}",
    )


def _check_snapshot_size(batches: BatchStore, batch: Batch) -> Iterator[Check]:
    query = f"select valid_from::date, count(*) from {batches.scan_rows(batch)} group by valid_from"
    snapshots = batches.database.execute(f"{query} order by valid_from desc limit 2").fetchall()
    if len(snapshots) == 2 and snapshots[1][1] >= MIN_SNAPSHOT_ROWS:
        [(latest_date, latest_size), (_, previous_size)] = snapshots
        yield Check(
            name="snapshot_size",
            description=f"rows in the snapshot of {latest_date}, after {previous_size:,} in the one before",
            observed=latest_size,
            low=int(batches.workspace.settings.checks.volume_drop * previous_size),
            advice="Each id that it lacks would end. Land the whole snapshot, or set snapshots = false under "
            f"[tables.{batch.table}] in ltv.toml if the files list only changes. {ACCEPT_ADVICE}",
        )


def _check_embedding_length(merger: BatchMerger, batch: Batch, column: str) -> Check:
    length_sql = f"len({sql.quote_identifier(column)})"
    query = f"select count(distinct {length_sql}), mode({length_sql}) from {merger.batches.scan_rows(batch)}"
    [(length_count, common_length)] = merger.batches.database.execute(query).fetchall()
    files = _name_files(merger, batch, f"{length_sql} != {common_length}") if length_count > 1 else "the files"
    return Check(
        name="embedding_length",
        description=f"different lengths of the lists in {column}",
        observed=length_count,
        high=1,
        advice=f"An embedding has one length, and most have {common_length}. Correct {files}, or list the column "
        f"under `ignore` in ltv.toml. {BUILD_ADVICE}",
    )


def _name_files(merger: BatchMerger, batch: Batch, condition: str) -> str:
    """Return the first few landed files of `batch` that have rows that satisfy the SQL `condition`."""
    query = f"select distinct _file from {merger.read_versions(batch).rows_sql} where {condition} order by _file"
    paths = [path for (path,) in merger.batches.database.execute(query).fetchall()]
    return ", ".join(paths[:MAX_NAMED_FILES]) + (" and more" if len(paths) > MAX_NAMED_FILES else "")


def _count_rows(batches: BatchStore, batch: Batch, condition: str) -> int:
    [(count,)] = batches.database.execute(
        f"select count(*) from {batches.scan_rows(batch)} where {condition}"
    ).fetchall()
    return int(count)
