"""Checks of the values in each column of a day's impressions or conversions, against the baseline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure import sql
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE, BUILD_ADVICE
from ltv_tasks.validation.days.baseline import (
    BaselineComparison,
    DayMeasurements,
    select_reported_checks,
)
from ltv_tasks.validation.days.column_profile import MIN_NONZERO_VALUES, QUANTILE_LEVELS, ColumnProfile
from ltv_tasks.validation.days.profile import PAGE_COLUMNS
from ltv_tasks.validation.days.sampling_noise import MARGIN_STANDARD_ERRORS

MIN_EFFECTIVE_SAMPLE_SIZE = 30


@dataclass(frozen=True)
class _ColumnHistory:
    """The column `name` on the day to validate, and on those baseline days that have it, oldest first."""

    name: str
    current: ColumnProfile
    baseline: dict[DayMeasurements, ColumnProfile]


def check_columns(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the checks of nulls, units, constant values, category codes and embedding lengths in `comparison`."""
    yield from select_reported_checks(_check_null_shares(comparison))
    histories = []
    for name, column in comparison.day.profile.columns.items():
        baseline = {day: day.profile.columns[name] for day in comparison.baseline if name in day.profile.columns}
        if baseline:
            histories.append(_ColumnHistory(name, column, baseline))
    for check_column in (_check_units, _check_variation, _check_category_codes, _check_embedding_length):
        yield from select_reported_checks(check for history in histories for check in check_column(comparison, history))


def _get_effective_size(day: DayMeasurements, column: ColumnProfile) -> float:
    return min(day.profile.effective_size, column.sample_size)


def _compute_null_share(day: DayMeasurements, name: str) -> float:
    return 1 - day.batch.value_counts.get(name, 0) / day.batch.row_count


def _check_null_shares(comparison: BaselineComparison) -> Iterator[Check]:
    day = comparison.day
    baseline_profiles = [baseline_day.profile for baseline_day in comparison.baseline]
    baseline_size = sum(profile.effective_size for profile in baseline_profiles)
    # The standard deviation of a single null indicator is at most 1/2.
    margin = MARGIN_STANDARD_ERRORS / 2 * math.sqrt(1 / day.profile.effective_size + 1 / baseline_size)
    names = {name for profile in baseline_profiles for name in (*profile.columns, *profile.success_counts)}
    id_columns = ("user_id", *PAGE_COLUMNS) if day.batch.table == "impressions" else ()
    names.update(name for earlier in comparison.baseline for name in id_columns if name in earlier.batch.value_counts)
    for name in sorted(names):
        baseline_share = max(_compute_null_share(baseline_day, name) for baseline_day in comparison.baseline)
        limit_by_rise = baseline_share + comparison.settings.checks.null_rise + margin
        # The null share of a mostly null column cannot rise much, so a tenth of its values must also remain.
        limit_by_remainder = 1 - max(0, (1 - baseline_share) / 10 - margin / 10)
        high = min(limit_by_rise, limit_by_remainder)
        yield comparison.create_check(
            f"order by {sql.quote_identifier(name)} is not null" if name in day.batch.value_counts else "",
            name="column_went_null",
            description=f"the share of {day.batch.table} in which {name} is null or absent",
            observed=_compute_null_share(day, name),
            high=high if high < 1 and baseline_share + margin < 0.9 else 1,
            advice=f"Fix the job that writes {name}, and land the day again. If the column was removed permanently, "
            f"list it under `ignore` in ltv.toml. {ACCEPT_ADVICE}",
        )


def _check_units(comparison: BaselineComparison, history: _ColumnHistory) -> Iterator[Check]:
    """Check the median magnitude against quantiles around the baseline's medians, further apart for small days."""
    name = history.name
    baseline = {day: column for day, column in history.baseline.items() if column.magnitude_quantiles}
    if not history.current.magnitude_quantiles or not baseline:
        return
    is_feature = name not in TABLES[comparison.day.batch.table].columns
    # A feature with few distinct values a day is a code or a date, whose magnitude means nothing.
    if is_feature and min(column.distinct_count for column in baseline.values()) < 10:
        return
    baseline_size = median(_get_effective_size(day, column) for day, column in baseline.items())
    sample_size = min(_get_effective_size(comparison.day, history.current), baseline_size)
    level_margin = 0.05 + MARGIN_STANDARD_ERRORS / 2 / math.sqrt(sample_size)
    # A few orders a day are compared with the baseline's whole range, once that rests on enough of them.
    has_enough_orders = (
        name == "value" and sum(column.sample_size for column in baseline.values()) >= MIN_NONZERO_VALUES
    )
    if level_margin > 0.5 and not has_enough_orders:
        return
    factor = comparison.settings.checks.unit_factor * (2 if is_feature else 1)
    yield comparison.create_check(
        f"order by {sql.quote_identifier(name)} is null",
        name="units_changed",
        description=f"the median magnitude of {name}",
        observed=_interpolate_magnitude(history.current, 0.5),
        low=min(_interpolate_magnitude(column, 0.5 - level_margin) for column in baseline.values()) / factor,
        high=max(_interpolate_magnitude(column, 0.5 + level_margin) for column in baseline.values()) * factor,
        advice=f"The units of {name} seem to have changed, as from dollars to cents. Land the day in the old units, "
        f"or all days in the new. {ACCEPT_ADVICE}",
    )


def _interpolate_magnitude(column: ColumnProfile, level: float) -> float:
    return float(np.interp(level, QUANTILE_LEVELS, column.magnitude_quantiles))


def _check_variation(comparison: BaselineComparison, history: _ColumnHistory) -> Iterator[Check]:
    sample_sizes = [_get_effective_size(day, column) for day, column in history.baseline.items()]
    sample_sizes.append(_get_effective_size(comparison.day, history.current))
    # Two values can be two dates in another time zone, or a weekend flag, and those are constant on other days.
    has_varied = all(column.mode_share < 0.7 and column.distinct_count > 2 for column in history.baseline.values())
    if has_varied and min(sample_sizes) >= MIN_EFFECTIVE_SAMPLE_SIZE and len(history.baseline) >= 2:
        yield comparison.create_check(
            name="column_frozen",
            description=f"the share of the most common value of {history.name}",
            observed=history.current.mode_share,
            high=0.99,
            advice=f"{history.name} used to vary and is now constant, as when a failed service is replaced by a "
            f"default value. Land the day with its real values. {ACCEPT_ADVICE}",
        )


def _check_category_codes(comparison: BaselineComparison, history: _ColumnHistory) -> Iterator[Check]:
    current = history.current
    baseline = list(history.baseline.values())
    if len(baseline) < 3 or current.distinct_count < 2 or not current.common_value_shares:
        return
    if _get_effective_size(comparison.day, current) < MIN_EFFECTIVE_SAMPLE_SIZE:
        return
    # The values of a date or of a release name change from day to day, so such a column is not checked.
    has_stable_values = all(
        _compute_known_share(column, [previous]) > 0.8 and column.distinct_count > 1
        for previous, column in pairwise(baseline)
    )
    if has_stable_values:
        yield comparison.create_check(
            name="category_recoded",
            description=f"the share of the values of {history.name} that occur in the baseline days",
            observed=_compute_known_share(current, baseline),
            low=0.1,
            advice=f"The values of {history.name} seem to have a new spelling or encoding, so the model would know "
            f"none of them. Land the day with the old values. {ACCEPT_ADVICE}",
        )


def _compute_known_share(column: ColumnProfile, earlier_columns: list[ColumnProfile]) -> float:
    """Return the share of the values of `column` that are common both in it and in one of `earlier_columns`."""
    return sum(
        share
        for checksum, share in column.common_value_shares.items()
        if any(checksum in earlier.common_value_shares for earlier in earlier_columns)
    )


def _check_embedding_length(comparison: BaselineComparison, history: _ColumnHistory) -> Iterator[Check]:
    *_, previous = history.baseline.values()
    if history.current.embedding_length and previous.embedding_length:
        yield comparison.create_check(
            name="embedding_length",
            description=f"the length of the lists in {history.name}",
            observed=history.current.embedding_length,
            low=previous.embedding_length,
            high=previous.embedding_length,
            advice=f"Embeddings of two models cannot be mixed. Land the new one under another name. {BUILD_ADVICE}",
        )
