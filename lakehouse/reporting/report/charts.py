"""Figures for plotly.js. They hold only numbers and times, since plotly reads markup in text."""

from collections.abc import Sequence
from typing import Any

from lakehouse.engine.audit.cost import MonthlyCost
from lakehouse.monitoring.indicators import Window

Figure = dict[str, Any]
_BLUE, _AMBER, _RED = "#2563a8", "#b7791f", "#c0362c"
_LAYOUT = {
    "height": 240,
    "showlegend": True,
    "margin": {"l": 48, "r": 8, "t": 30, "b": 36},
    "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "yaxis": {"rangemode": "tozero", "fixedrange": True},
}
_SHOWN = 24 * 7  # windows at first. The others are a drag away


def indicator_figure(windows: Sequence[Window]) -> Figure:
    """Return a chart of an indicator's values, thresholds, restated values and outliers."""
    times = [f"{window.window_start:%Y-%m-%d %H:%M}" for window in windows]

    def line(name: str, values: Sequence[float | None], **style: Any) -> Figure:
        return {"name": name, "x": times, "y": values, "mode": "lines", **style}

    traces = []
    if any(w.lower is not None and w.upper is not None for w in windows):
        spans = [None if w.lower is None or w.upper is None else w.upper - w.lower for w in windows]
        bars = {"type": "bar", "marker": {"color": "rgba(37,99,168,.13)"}, "hoverinfo": "skip"}
        traces.append(line("expected", spans, base=[w.lower for w in windows], **bars))
    traces.append(line("now", [w.value for w in windows], line={"color": _BLUE, "width": 1.5}))
    if any(w.previous_value is not None for w in windows):
        previous = [w.previous_value for w in windows]
        style = {"line": {"color": _AMBER, "dash": "dot"}, "marker": {"size": 5}}
        traces.append(line("before it was restated", previous, mode="lines+markers", **style))
    if any(w.in_band is False for w in windows):
        wrong = [w.value if w.in_band is False else None for w in windows]
        traces.append(line("out of band", wrong, mode="markers", marker={"color": _RED, "size": 7}))
    axis: Figure = {"type": "date"}
    if len(times) > _SHOWN:
        axis["range"] = [times[-_SHOWN], times[-1]]
    return {"data": traces, "layout": _LAYOUT | {"xaxis": axis, "bargap": 0, "dragmode": "pan"}}


def cost_figure(months: Sequence[MonthlyCost]) -> Figure:
    """Return a bar chart of each month's CPU seconds for a million rows."""
    bars = {
        "type": "bar",
        "name": "CPU seconds for a million rows",
        "x": [month.month for month in months],
        "y": [month.per_million.get("cpu_seconds") for month in months],
        "marker": {"color": _BLUE},
    }
    return {"data": [bars], "layout": _LAYOUT | {"xaxis": {"type": "category"}}}
