"""Matplotlib charts that are embedded in a page as data URIs."""

import base64
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# Labels can contain text from the logs, in which a dollar sign must not start a formula.
CHART_STYLE: dict[Any, bool] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}

# Matplotlib's settings are global, and the API server draws in several threads.
_drawing_lock = threading.RLock()


@dataclass
class Chart:
    """A chart's matplotlib `axes`, and its image as a `data_uri`, which is empty until the chart is drawn."""

    axes: Any
    data_uri: str = ""


@contextmanager
def draw_chart(x_label: str, y_label: str, size_inches: tuple[float, float] = (6.4, 3.6)) -> Iterator[Chart]:
    """Yield a chart of `size_inches` with the labels `x_label` and `y_label`. Its `data_uri` is set after the block."""
    import matplotlib
    from matplotlib.figure import Figure

    with _drawing_lock, matplotlib.rc_context(CHART_STYLE):
        figure = Figure(figsize=size_inches, layout="constrained")
        chart = Chart(figure.subplots())
        chart.axes.set(xlabel=x_label, ylabel=y_label)
        chart.axes.grid(alpha=0.25)
        yield chart
        _, legend_labels = chart.axes.get_legend_handles_labels()
        if legend_labels:
            chart.axes.legend(frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg")
    chart.data_uri = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
