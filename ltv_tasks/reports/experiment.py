"""The page that shows an experiment's readout."""

import numpy as np

from ltv_tasks.experiment.readout import Readout
from ltv_tasks.reports.charts import Chart, draw_chart
from ltv_tasks.reports.page import render_template

MAX_LISTED_BIDDERS = 50
METRIC_COLOURS = {"conversions": "#0b5cad", "conversion_rate": "#d98200", "impressions": "#b3261e"}
METRIC_LABELS = {
    "conversions": "Conversions per user",
    "conversion_rate": "Conversion rate",
    "impressions": "Impressions per user",
    "clicks": "Clicks per user",
    "order_value": "Order value per user",
    "revenue": "Revenue per user",
    "expected_payments": "Expected payments per user",
}


def render_experiment_page(readout: Readout) -> str:
    """Return the HTML page of `readout`: the overall result, then each week, day and bidder."""
    return render_template(
        "experiment.html",
        readout=readout,
        metric_labels=METRIC_LABELS,
        bidders=list(readout.bidders.items())[:MAX_LISTED_BIDDERS],
        weekly_chart=_draw_weekly_chart(readout),
        daily_chart=_draw_daily_chart(readout),
    )


def _convert_to_percent(values: list[float | None]) -> np.ndarray:
    """Return `values` in percent, with NaN for None, which matplotlib does not draw."""
    return 100 * np.array(values, float)


def _draw_weekly_chart(readout: Readout) -> str:
    week_numbers = np.array([(week.first - readout.overall.first).days // 7 + 1 for week in readout.weeks])
    with draw_chart("Week", "Change over control (%)") as chart:
        for metric, x_offset in (("conversions", -0.18), ("conversion_rate", 0.18)):
            chart.axes.bar(
                week_numbers + x_offset,
                _convert_to_percent([week.metrics[metric].lift for week in readout.weeks]),
                width=0.34,
                yerr=_convert_to_percent([week.bidder_spread.get(metric) for week in readout.weeks]),
                color=METRIC_COLOURS[metric],
                label=METRIC_LABELS[metric],
                error_kw={"ecolor": "#556070", "elinewidth": 1, "capsize": 2},
            )
        _format_axes(chart)
    return chart.data_uri


def _draw_daily_chart(readout: Readout) -> str:
    day_numbers = [(day.first - readout.overall.first).days + 1 for day in readout.days]
    with draw_chart("Day", "Change over control (%)") as chart:
        for metric in ("conversions", "impressions"):
            comparisons = [day.metrics[metric] for day in readout.days]
            lifts = _convert_to_percent([comparison.lift for comparison in comparisons])
            lows = _convert_to_percent([comparison.low for comparison in comparisons])
            highs = _convert_to_percent([comparison.high for comparison in comparisons])
            chart.axes.plot(day_numbers, lifts, marker=".", color=METRIC_COLOURS[metric], label=METRIC_LABELS[metric])
            chart.axes.fill_between(day_numbers, lows, highs, color=METRIC_COLOURS[metric], alpha=0.1, linewidth=0)
        _format_axes(chart)
    return chart.data_uri


def _format_axes(chart: Chart) -> None:
    """Add a zero line, integer ticks on the x axis, and space for the legend."""
    chart.axes.axhline(0, color="#1c2430", linewidth=0.8)
    chart.axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    bottom, top = chart.axes.get_ylim()
    chart.axes.set_ylim(bottom, top + 0.25 * (top - bottom))
