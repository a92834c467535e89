"""Checks of a day's row count, its distribution over the hours, its duplicates and its ids."""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from statistics import median

import numpy as np

from ltv_tasks.ingest.times import convert_to_zone
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ABSENT_ROWS_ADVICE, ACCEPT_ADVICE, BUILD_ADVICE
from ltv_tasks.validation.days.baseline import DAYS_PER_WEEK, BaselineComparison
from ltv_tasks.validation.days.profile import HOURS_PER_DAY, BatchProfile
from ltv_tasks.validation.days.sampling_noise import MARGIN_STANDARD_ERRORS, compute_max_count, compute_min_count

# With fewer visitors a day, chance can explain any volume.
MIN_VISITORS = 30
# A window of hours in which this many visitors are expected is not almost empty by chance.
MIN_WINDOW_VISITORS = 20
# A longer gap contains a window of this length.
MAX_WINDOW_HOURS = 12
# Timestamps that use fewer hours of the day are labels of periods, not times of events.
MIN_ACTIVE_HOURS = 6
SECONDS_PER_HOUR = 3600
# Accepting a peak approves its own level, and not `volume_rise` times as much.
EXCEPTIONAL_VOLUME_RISE = 1.3


def check_volume(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check of the number of impressions in `comparison`, unless the baseline has too few visitors."""
    baseline = comparison.baseline
    limits = comparison.settings.checks
    same_weekdays = [day for day in baseline if day.date.weekday() == comparison.day.date.weekday()]
    recent_profiles = [day.profile for day in baseline[-DAYS_PER_WEEK:] + same_weekdays[-1:]]
    if median(profile.visitor_count for profile in recent_profiles) < MIN_VISITORS:
        return
    effective_size = max(1, median(profile.effective_size for profile in recent_profiles))
    noise_factor = math.exp(MARGIN_STANDARD_ERRORS / math.sqrt(effective_size))
    if comparison.is_baseline_short:
        noise_factor *= 2
    recent_volumes = [profile.volume for profile in recent_profiles]
    lowest_volume = min(recent_volumes)
    # The low volume of a weekend must not mask a drop on a working day.
    if same_weekdays and not any(day.is_accepted for day in baseline):
        typical_volume = min(same_weekdays[-1].profile.volume, median(recent_volumes))
        lowest_volume = max(lowest_volume, int(limits.volume_drop * typical_volume))
    high = max(
        _compute_exceptional_limit(day.profile)
        if day.is_exceptional
        else limits.volume_rise * noise_factor * day.profile.volume
        for day in baseline
    )
    low = int(limits.volume_drop * lowest_volume / noise_factor)
    yield comparison.create_check(
        name="volume",
        description="impressions in the day",
        observed=comparison.day.profile.volume,
        low=low,
        high=int(high) if len(baseline) >= 3 else None,
        advice=f"A file may be missing or truncated. {ABSENT_ROWS_ADVICE}"
        if comparison.day.profile.volume < low
        else f"Look for bots or a repeated export, and land the day without them. {ACCEPT_ADVICE}",
    )


def _compute_exceptional_limit(profile: BatchProfile) -> float:
    noise_factor = math.exp(MARGIN_STANDARD_ERRORS / math.sqrt(max(1, profile.effective_size)))
    return EXCEPTIONAL_VOLUME_RISE * noise_factor * profile.volume


def check_hours(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check of the window of hours whose share of visitors is lowest against `comparison`'s baseline."""
    profile = comparison.day.profile
    if not profile.visitor_count:  # a day of conversions can have only refunds
        return
    baseline_profiles = [day.profile for day in comparison.baseline if day.batch.row_count]
    # One row for each baseline day, and one column for each hour.
    baseline_counts = np.array([earlier.hourly_visitor_counts for earlier in baseline_profiles], float)
    baseline_counts = baseline_counts.reshape(-1, HOURS_PER_DAY)
    baseline_counts *= _find_existing_hours(comparison.day.date, comparison.settings.zone)
    if np.count_nonzero(baseline_counts.sum(axis=0)) < MIN_ACTIVE_HOURS or not baseline_counts.sum(axis=1).all():
        return

    windows = [
        (start, end)
        for start in range(HOURS_PER_DAY)
        for end in range(start + 1, min(HOURS_PER_DAY, start + MAX_WINDOW_HOURS) + 1)
    ]
    is_in_window = np.array([[start <= hour < end for start, end in windows] for hour in range(HOURS_PER_DAY)])
    daily_shares = baseline_counts @ is_in_window / baseline_counts.sum(axis=1, keepdims=True)
    pooled_shares = baseline_counts.sum(axis=0) @ is_in_window / baseline_counts.sum()
    expected_shares = np.minimum(pooled_shares, 2 * daily_shares.min(axis=0))
    baseline_visitor_count = sum(earlier.visitor_count for earlier in baseline_profiles)
    effective_visitor_count = 1 / (1 / profile.visitor_count + 1 / baseline_visitor_count)
    is_testable = expected_shares * effective_visitor_count >= MIN_WINDOW_VISITORS
    if not is_testable.any():
        return

    hourly_counts = np.array(profile.hourly_visitor_counts)
    observed_shares = hourly_counts @ is_in_window / hourly_counts.sum()
    ratios = np.where(is_testable, observed_shares / np.maximum(expected_shares, 1e-12), np.inf)
    # Of the windows with the lowest ratio, the one with the largest expected share covers the whole gap.
    window_index = np.lexsort((-expected_shares, ratios))[0]
    start, end = windows[window_index]
    local_time = convert_to_zone("timestamp", comparison.settings.timezone)
    yield comparison.create_check(
        f"order by abs(epoch({local_time} - day::timestamp) - {start * SECONDS_PER_HOUR})",
        name="hours_covered",
        description=f"the share of traffic from {start:02}:00 to {end:02}:00, relative to that of the baseline days",
        observed=ratios[window_index],
        low=0.1,
        advice=f"These hours are missing, and the sample is the rows nearest to the gap. {ABSENT_ROWS_ADVICE}",
    )


def _find_existing_hours(day: date, zone: tzinfo) -> np.ndarray:
    """Return whether each hour of `day` exists in `zone`. The start of daylight saving time skips one."""
    midnight = datetime.combine(day, time(), zone)
    local_times = [midnight + timedelta(hours=hour, minutes=15) for hour in range(HOURS_PER_DAY)]
    return np.array([local_time.astimezone(UTC).astimezone(zone).hour == local_time.hour for local_time in local_times])


def check_duplicates(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check for duplicated events in `comparison`."""
    profile = comparison.day.profile
    if profile.volume < MIN_VISITORS:
        return
    baseline_profiles = [day.profile for day in comparison.baseline]
    baseline_share = max(earlier.duplicate_count / earlier.volume for earlier in baseline_profiles)
    dispersion = profile.volume / profile.effective_size if baseline_share else 1
    yield comparison.create_check(
        "qualify count(*) over (partition by user_id, item_id, timestamp) > 1 order by user_id, timestamp, item_id",
        name="duplicated_events",
        description="impressions that repeat another's user, item and time under a new id",
        observed=profile.duplicate_count,
        high=int(0.02 * profile.volume + compute_max_count(1.5 * baseline_share * profile.volume, dispersion)),
        advice=f"Events look duplicated, as by a retried export. Land the day without the duplicates. {ACCEPT_ADVICE}",
    )


def check_ids(comparison: BaselineComparison, week_coverage: float) -> Iterator[Check]:
    """Yield the checks that enough of the day's user ids and item ids also occur in the week before.

    Args:
        comparison: The day and its baseline.
        week_coverage: The share of that week's days that are complete, and so were searched for the ids.
    """
    for column, (known_share, id_count) in comparison.day.known_id_shares.items():
        days = [day for day in comparison.baseline[-DAYS_PER_WEEK:] if column in day.known_id_shares]
        if not days:
            continue
        shares, id_counts = zip(*(day.known_id_shares[column] for day in days), strict=True)
        accepted_shares = [share for day, share in zip(days, shares, strict=True) if day.is_accepted]
        baseline_share = min([median(shares), *accepted_shares])
        min_baseline_share = compute_min_count(baseline_share * sum(id_counts)) / sum(id_counts)
        entity = column.removesuffix("_id")
        yield comparison.create_check(
            name=f"{entity}_ids_continue",
            description=f"the share of the day's {entity} ids that also occur in the week before",
            observed=known_share,
            low=compute_min_count(0.3 * week_coverage * min_baseline_share * id_count) / id_count,
            advice=f"The {entity} ids look re-hashed or reformatted, so every {entity} would seem new and the old ones "
            f"gone. Land the day with the old ids. {BUILD_ADVICE} If the change is permanent, declare this day lost "
            "and accept the next with `ltv decide` or the DAG ltv_decide, so that no history spans the change.",
        )
