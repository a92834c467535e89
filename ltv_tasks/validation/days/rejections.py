"""Checks of what rejected rows take away from a batch: rows, outcomes, value and whole items."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.ingest.rejected_rows import describe_main_reason, sample_rejected_rows
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.settings.checks import CheckSettings
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE, REPLACE_FILE_ADVICE
from ltv_tasks.validation.days.row_sql import build_link_condition, select_links

# Rows that are rejected at random take more outcomes than this quantile once in 10,000 days.
CHANCE_QUANTILE = 0.9999
# Fewer malformed lines are not taken for the outcomes, even if the other rows have none.
MIN_SUSPECT_LINES = 3
# In a small batch one row may hold this share of a sum, such as the value.
MAX_SUM_SHARE = 0.1
# An item that loses all its rows fails the check from this many impressions, and this share of the day's.
MIN_ITEM_IMPRESSIONS = 5
MIN_ITEM_SHARE = 0.001
MAX_NAMED_ITEMS = 5
CONFLICT_REMEDIES = {
    "impressions": '"last_file" or "with_outcome"',
    "counts": '"last_file", or "sum" if the rows are parts of one count',
}


@dataclass(frozen=True)
class RejectedRows:
    """The rejected rows of `batch`, which is stored in `batches`."""

    batches: BatchStore
    batch: Batch

    def check_losses(self, row_check_name: str) -> Iterator[Check]:
        """Yield the check `row_check_name` of their number, and the checks of what they take away."""
        batch = self.batch
        limit_by_share = self._limits.set_aside_share * batch.landed_row_count
        limit_by_count = min(self._limits.set_aside_rows, batch.landed_row_count / 2)
        description = f"rows that cannot be used, of {batch.landed_row_count:,}"
        yield self._create_check(
            row_check_name, description, batch.rejected_row_count, int(max(limit_by_share, limit_by_count))
        )
        if not batch.rejected_row_count or not batch.row_count or batch.table == "candidates":
            return
        if batch.conflict_row_count:
            yield self._check_conflicts()
        match batch.table:
            case "impressions":
                yield from self._check_flag("clicks", "clicked")
                yield from self._check_flag("conversions", "converted")
                yield self._check_items("1", "1")
            case "conversions" | "clicks":
                yield self._check_event_count(batch.table, batch.rejected_row_count, batch.row_count)
                if batch.table == "conversions":
                    yield self._check_column_sum("value")
            case "counts":
                yield self._check_column_sum("impressions")
                yield self._check_column_sum("successes")
                yield self._check_items("impressions", "typed_impressions")

    def check_linked_outcomes(self, outcome_batches: list[Batch]) -> Iterator[Check]:
        """Yield the checks of the clicks or conversions in `outcome_batches` that belong to rejected impressions."""
        links_sql = " union all ".join(select_links(self.batches, outcomes) for outcomes in outcome_batches)
        rejected_sql = (
            "select typed_impression_id as impression_id, typed_user_id as user_id, typed_item_id as item_id "
            f"from {self.batches.scan_rejected_rows(self.batch)}"
        )
        is_kept = build_link_condition(self.batches.scan_rows(self.batch))
        is_lost = f"not is_kept and {build_link_condition(f'({rejected_sql})')}"
        lost_count, kept_count, lost_value, kept_value = self._query_numbers(
            "select count_if(is_lost), count_if(is_kept), sum(value) filter (is_lost), sum(value) filter (is_kept) "
            f"from (select *, {is_lost} as is_lost from (select *, {is_kept} as is_kept from ({links_sql})))"
        )
        yield self._check_event_count(outcome_batches[0].table, lost_count, kept_count)
        if lost_value:
            yield self._check_sum("value", lost_value, kept_value)

    @property
    def _limits(self) -> CheckSettings:
        return self.batches.workspace.settings.checks

    @property
    def _row_share(self) -> float:
        return self.batch.rejected_row_count / self.batch.landed_row_count

    @cached_property
    def _sample(self) -> list[dict[str, str]]:
        files = self.batches.list_rejected_row_files(self.batch)
        return sample_rejected_rows(self.batches.database, files, self.batch.day) if files else []

    @cached_property
    def _weighted_rows_sql(self) -> str:
        """The rows with a `weight`, which is less than 1 for a row without a day that other days share."""
        rows_sql = self.batches.scan_rejected_rows(self.batch)
        dated_count, undated_count = self._query_numbers(f"select count(day), count_if(day is null) from {rows_sql}")
        undated_weight = min(1, (self.batch.rejected_row_count - dated_count) / max(undated_count, 1))
        return f"(select *, if(day is null, {undated_weight}, 1) as weight from {rows_sql})"

    def _query_numbers(self, query: str) -> list[float]:
        [row] = self.batches.database.execute(query).fetchall()
        return [float(number or 0) for number in row]

    def _sum_kept_values(self, column: str) -> float:
        if column not in self.batch.value_counts:
            return 0
        return self._query_numbers(f"select sum(abs({column}::double)) from {self.batches.scan_rows(self.batch)}")[0]

    def _create_check(self, name: str, description: str, observed: float, high: float, remedy: str = "") -> Check:
        cause = f"{describe_main_reason(self._sample[0])} " if self._sample else ""
        advice = cause + (remedy or f"Replace the landed file with a corrected one. {ACCEPT_ADVICE}")
        if not self.batch.row_count and not remedy:
            advice = cause + REPLACE_FILE_ADVICE
        return Check(
            name=name, description=description, observed=observed, high=high, advice=advice, sample=self._sample
        )

    def _check_conflicts(self) -> Check:
        table = self.batch.table
        choices = CONFLICT_REMEDIES.get(table, '"last_file"')
        return self._create_check(
            "rows_conflict",
            "rows that share their key with a different row, where neither is known to be the later version",
            self.batch.conflict_row_count,
            int(self._limits.conflict_share * self.batch.landed_row_count),
            f"Remove the wrong rows, or say under [tables.{table}] in ltv.toml which version counts: name a column "
            f'with columns = {{ updated_at = "..." }}, or set repeated_rows = {choices}. '
            f"{ACCEPT_ADVICE} Accepting uses none of these rows.",
        )

    def _check_flag(self, event: str, column: str) -> Iterator[Check]:
        is_stored = column in self.batch.value_counts  # it is not if only the rejected rows have a value
        kept_count = self._sum_kept_values(column)
        lost_count, malformed_count = self._query_numbers(
            f"select sum(weight) filter (typed_{column}), sum(weight) filter (not is_parsed) "
            f"from {self._weighted_rows_sql}"
        )
        # The lines of an outcome may be the malformed ones, as when they have an extra field.
        if is_stored and malformed_count >= MIN_SUSPECT_LINES and malformed_count > kept_count:
            lost_count += malformed_count
        if is_stored or lost_count:
            yield self._check_event_count(event, lost_count, kept_count)

    def _check_event_count(self, event: str, lost_count: float, kept_count: float) -> Check:
        """Allow the share of the settings, or what chance explains up to half of the events."""
        from scipy.stats import binom

        total = math.ceil(lost_count + kept_count)
        share = self._limits.set_aside_share
        limit_by_chance = min(binom.ppf(CHANCE_QUANTILE, total, min(self._row_share, share)), total / 2)
        description = f"{event} that may be lost with the rejected rows, of {total:,}"
        return self._create_check(
            f"{event}_set_aside", description, lost_count, int(max(share * total, limit_by_chance))
        )

    def _check_column_sum(self, column: str) -> Check:
        # An absurd value may be why its row was rejected, and NaN would hide the other rows.
        [lost_sum] = self._query_numbers(
            f"select sum(weight * abs(typed_{column})) from {self._weighted_rows_sql} where isfinite(typed_{column})"
        )
        return self._check_sum(column, lost_sum, self._sum_kept_values(column))

    def _check_sum(self, column: str, lost_sum: float, kept_sum: float) -> Check:
        return self._create_check(
            f"{column}_set_aside",
            f"the share of the sum of `{column}` that is lost with the rejected rows",
            round(lost_sum / (lost_sum + kept_sum), 6) if lost_sum else 0,
            max(self._limits.set_aside_share, min(3 * self._row_share, MAX_SUM_SHARE)),
        )

    def _check_items(self, kept_volume_sql: str, lost_volume_sql: str) -> Check:
        rows_sql = self.batches.scan_rows(self.batch)
        [volume] = self._query_numbers(f"select sum({kept_volume_sql}) from {rows_sql}")
        lost_items = self.batches.database.execute(
            f"select left(typed_item_id, 60) from {self._weighted_rows_sql} "
            f"where typed_item_id not in (select item_id from {rows_sql}) group by typed_item_id "
            f"having sum(weight * {lost_volume_sql}) >= {max(MIN_ITEM_IMPRESSIONS, MIN_ITEM_SHARE * volume)} "
            f"order by sum({lost_volume_sql}) desc, typed_item_id"
        ).fetchall()
        names = ", ".join(sql.quote_literal(item_id) for (item_id,) in lost_items[:MAX_NAMED_ITEMS])
        description = "items that lose all their rows" + (f", such as {names}" if names else "")
        return self._create_check("items_set_aside", description, len(lost_items), 0)
