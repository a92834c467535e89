"""The status page's charts: each day's volume and rates, and each version's lift and cost."""

from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from math import nan
from pathlib import Path
from typing import Any, cast

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.reports.charts import Chart, draw_chart
from ltv_tasks.reports.status_model import WorkspaceStatus
from ltv_tasks.transform.snapshot import Snapshot

MAX_DAY_COUNT = 90
MAX_VERSION_COUNT = 12
DAY_CHART_INCHES = (3.7, 2.1)
VERSION_CHART_INCHES = (5.6, 2.2)
PRIMARY_COLOUR = "#0b5cad"
SECONDARY_COLOUR = "#d98200"
SHADE_COLOUR = "#eef1f5"
STATE_COLOURS = {"blocked": "#b3261e", "lost": "#97a1b0", "provisional": "#a9c9ee"}
# By title, the columns of the item_counts mart that are the numerator and the denominator.
RATE_COLUMNS = {"Click rate": ("clicks", "click_trials"), "Conversion rate": ("conversions", "conversion_trials")}
COST_LABELS = {"payments_given_up": "Expected payments", "bid_value_given_up": "Bid value"}


def draw_day_charts(workspace: Workspace, status: WorkspaceStatus) -> dict[str, str]:
    """Return the data URIs, by title, of the charts of the newest days in the `status` of `workspace`."""
    table = "impressions" if "impressions" in status.days else "counts"
    partitions = dict(list(status.days.get(table, {}).items())[-MAX_DAY_COUNT:])
    if not partitions:
        return {}
    days = list(partitions)
    sums = read_daily_sums(workspace, days)
    with draw_chart("", "", DAY_CHART_INCHES) as chart:
        colours = [STATE_COLOURS.get(partition.state, PRIMARY_COLOUR) for partition in partitions.values()]
        chart.axes.bar(days, [partition.row_count for partition in partitions.values()], color=colours)
        _format_day_axes(chart, days, "{x:,.0f}")
    charts = {"Impressions" if table == "impressions" else "Rows of counts": chart.data_uri}
    for title, (numerator, denominator) in RATE_COLUMNS.items():
        rates = {day: 100 * row[numerator] / row[denominator] for day, row in sums.items() if row[denominator]}
        if any(rates.values()):
            is_delayed = numerator == "conversions" and "conversions" in status.days
            charts[title] = _draw_rate_chart(days, rates, workspace.settings.attribution_days if is_delayed else 0)
    shares = {day: 100 * share for day, share in read_unattributed_shares(workspace, days).items()}
    if any(shares.values()):
        charts["Unattributed share of orders"] = _draw_rate_chart(days, shares)
    return charts


def draw_version_charts(workspace: Workspace, status: WorkspaceStatus) -> dict[str, str]:
    """Return the data URIs, by title, of the charts of the newest versions in the `status` of `workspace`."""
    charts = {}
    for kind, artifact in status.artifacts.items():
        store = ArtifactRegistry(workspace, cast(ArtifactKind, kind)).store
        summaries = {}
        for version in artifact.versions[-MAX_VERSION_COUNT:]:
            with suppress(InvalidInputError, FileNotFoundError):  # it is damaged, or retention has just removed it
                label = f"v{int(version.removeprefix('v'))}{' ★' if version == artifact.champion else ''}"
                summaries[label] = store.read_manifest(version).summary
        if any("lift" in summary for summary in summaries.values()):
            charts[f"Estimated lift of each {kind} version, with its 95% interval"] = _draw_lift_chart(summaries)
        if any(summary.get(key) is not None for summary in summaries.values() for key in COST_LABELS):
            charts[f"Cost of each {kind} version: the share that it gives up"] = _draw_cost_chart(summaries)
    return charts


def read_daily_sums(workspace: Workspace, days: list[date]) -> dict[date, dict[str, float]]:
    """Return the sums of the columns in RATE_COLUMNS for those of `days` that are built in `workspace`."""
    with Snapshot.pin_current(workspace) as snapshot:
        files_by_day = {day: tuple(snapshot.list_files("item_counts", [day])) for day in days} if snapshot else {}
        return {day: _sum_columns(files) for day, files in files_by_day.items() if files}


def read_unattributed_shares(workspace: Workspace, days: list[date]) -> dict[date, float]:
    """Return the share of the orders that have no impression, for those of `days` whose build checked it."""
    results = {day: read_validation_result(workspace, "tuples", str(day)) for day in days}
    return {
        day: check.observed
        for day, result in results.items()
        for check in (result.checks if result else [])
        if check.name == "unattributed_share" and check.observed is not None
    }


@lru_cache(maxsize=2 * MAX_DAY_COUNT)
def _sum_columns(files: tuple[Path, ...]) -> dict[str, float]:
    """The files of a snapshot are immutable, so the result can be cached."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    columns = [column for pair in RATE_COLUMNS.values() for column in pair]
    table = pq.read_table(list(files), columns=columns)
    return {column: pc.sum(table[column]).as_py() or 0 for column in columns}


def _draw_rate_chart(days: list[date], percentages: dict[date, float], open_day_count: int = 0) -> str:
    """Draw `percentages`, and shade the last `open_day_count` of `days`, whose outcomes may still arrive."""
    with draw_chart("", "", DAY_CHART_INCHES) as chart:
        if open_day_count:
            chart.axes.axvspan(days[-1] - timedelta(open_day_count), days[-1] + timedelta(1), color=SHADE_COLOUR)
        chart.axes.plot(days, [percentages.get(day, nan) for day in days], marker=".", color=PRIMARY_COLOUR)
        chart.axes.set_ylim(0, 1.15 * max(percentages.values()))
        _format_day_axes(chart, days, "{x:g}%")
    return chart.data_uri


def _draw_lift_chart(summaries: dict[str, dict[str, Any]]) -> str:
    lifts, lows, highs = (_list_percentages(summaries, key) for key in ("lift", "lift_low", "lift_high"))
    with draw_chart("", "", VERSION_CHART_INCHES) as chart:
        positions = range(len(summaries))
        chart.axes.vlines(positions, lows, highs, color=PRIMARY_COLOUR)
        chart.axes.plot(positions, lifts, "o", color=PRIMARY_COLOUR)
        _format_version_axes(chart, list(summaries))
    return chart.data_uri


def _draw_cost_chart(summaries: dict[str, dict[str, Any]]) -> str:
    with draw_chart("", "", VERSION_CHART_INCHES) as chart:
        styles = zip(COST_LABELS.items(), (-0.18, 0.18), (PRIMARY_COLOUR, SECONDARY_COLOUR), strict=True)
        for (key, label), x_offset, colour in styles:
            positions = [index + x_offset for index in range(len(summaries))]
            chart.axes.bar(positions, _list_percentages(summaries, key), width=0.34, color=colour, label=label)
        chart.axes.margins(y=0.5)  # space for the legend
        _format_version_axes(chart, list(summaries))
    return chart.data_uri


def _list_percentages(summaries: dict[str, dict[str, Any]], key: str) -> list[float]:
    """Return each version's `key` in percent, or NaN, which matplotlib does not draw."""
    return [nan if summary.get(key) is None else 100 * summary[key] for summary in summaries.values()]


def _format_day_axes(chart: Chart, days: list[date], y_format: str) -> None:
    ticks = days[:: len(days) // 4 + 1]
    chart.axes.set_xticks(ticks, [f"{day:%b} {day.day}" for day in ticks])
    chart.axes.set_xlim(days[0] - timedelta(1), days[-1] + timedelta(1))
    chart.axes.yaxis.set_major_formatter(y_format)


def _format_version_axes(chart: Chart, labels: list[str]) -> None:
    chart.axes.axhline(0, color="#1c2430", linewidth=0.8)
    chart.axes.set_xticks(range(len(labels)), labels)
    chart.axes.set_xlim(-1, len(labels))
    chart.axes.yaxis.set_major_formatter("{x:g}%")
