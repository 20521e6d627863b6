"""Figures for plotly.js. Their colours suit both a light and a dark page."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from html import escape
from itertools import groupby
from textwrap import shorten
from typing import Any

from lakehouse.diagnosis.states import in_words
from lakehouse.engine.audit.cost import MonthlyCost
from lakehouse.monitoring.indicators import Window
from lakehouse.reporting.report.concerns import LEVEL_OF
from lakehouse.reporting.report.series import Series
from lakehouse.tables.partitioning import GRAINS

Figure = dict[str, Any]
_BLUE, _AMBER, _RED, _GREY = "#3b82d6", "#d18b12", "#e0483c", "#8590a0"
_CLEAR, _FAINT = "rgba(0,0,0,0)", "rgba(133,144,160,.2)"
_SHADES = {"bad": "rgba(224,72,60,.22)", "caution": "rgba(226,169,43,.2)"}
_SHOWN = 24 * 7  # windows at first. The others are a drag away
_MAX_MARKERS = 1_200  # beyond which they are slow to draw, so only lone points get one
_SPANS = {"week": 7, "month": 31, "year": 366}


def indicator_figure(series: Series) -> Figure:
    """Return a chart of an indicator's values, band, restated values, outliers and states."""
    windows, step = series.windows, GRAINS[series.grain].longest
    values = [window.value for window in windows]
    has_markers = len(windows) <= _MAX_MARKERS
    line = {"line": {"color": _BLUE, "width": 1.5}, "marker": {"color": _BLUE, "size": 4}}
    traces = [
        *_band(windows, step / 2),
        _trace("value", windows, values, mode="lines+markers" if has_markers else "lines", **line),
    ]

    def mark(name: str, value: Callable[[int, Window], float | None], **style: Any) -> None:
        points = [(w, y) for n, w in enumerate(windows) if (y := value(n, w)) is not None]
        if points:
            traces.append(_trace(name, *zip(*points, strict=True), mode="markers", **style))

    padded = [None, *values, None]
    mark(
        "value",
        lambda n, w: w.value if padded[n] is None and padded[n + 2] is None else None,
        marker={"color": _BLUE, "size": 7},
        showlegend=False,
        hoverinfo="skip",
    )
    ring = {"color": _AMBER, "size": 8, "symbol": "circle-open", "line": {"width": 2}}
    mark("before it was restated", lambda _, w: w.previous_value, marker=ring)
    cross = {"color": _RED, "size": 9, "symbol": "diamond"}
    mark("out of band", lambda _, w: w.value if w.in_band is False else None, marker=cross)

    shown = windows[-_SHOWN:]
    x_axis: Figure = {
        "type": "date",
        "range": [_time(shown[0].window_start - step), _time(shown[-1].window_start + step)],
        "hoverformat": "%a %d %b %Y, %H:%M" if series.grain == "hour" else "%a %d %b %Y",
    }
    if series.grain == "day" and len(windows) < 8:  # or plotly would label the hours between
        x_axis |= {"dtick": step.total_seconds() * 1000, "tickformat": "%d %b"}
    if len(windows) > _SHOWN:
        spans = [{"label": name, "count": days, "step": "day"} for name, days in _SPANS.items()]
        colours = {"bgcolor": _CLEAR, "activecolor": _FAINT}
        place = {"x": 1, "xanchor": "right", "y": 1.02}
        x_axis["rangeselector"] = {"buttons": [*spans, {"step": "all"}], **colours, **place}
    layout = _layout(f"{series.grain} ({series.zone})", series.unit, x_axis)
    return {"data": traces, "layout": layout | {"shapes": _shading(series)}}


def cost_figure(months: Sequence[MonthlyCost]) -> Figure:
    """Return a bar chart of each month's CPU seconds for a million rows."""
    bars = {
        "type": "bar",
        "name": "cost",
        "x": [month.month for month in months],
        "y": [month.per_million.get("cpu_seconds") for month in months],
        "marker": {"color": _BLUE},
    }
    x_axis = {"type": "date", "tickformat": "%b %Y", "dtick": f"M{len(months) // 6 + 1}"}
    layout = _layout("month", "CPU seconds per million rows", x_axis)
    return {"data": [bars], "layout": layout | {"showlegend": False}}


def _layout(x_title: str, y_title: str, x_axis: Figure) -> Figure:
    def axis(title: str) -> Figure:
        text = escape(shorten(title, 40, placeholder="…"), quote=False)  # plotly reads markup
        lines = {"gridcolor": _FAINT, "zerolinecolor": _GREY, "automargin": True}
        return {"title": {"text": text, "standoff": 8, "font": {"size": 12}}, **lines}

    return {
        "height": 300,
        "margin": {"l": 8, "r": 8, "t": 28, "b": 8},
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _GREY},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        "hovermode": "x",
        "dragmode": "pan",
        "xaxis": axis(x_title) | {"showgrid": False} | x_axis,
        "yaxis": axis(y_title) | {"rangemode": "tozero", "fixedrange": True},
    }


def _trace(name: str, windows: Sequence[Window], y: Sequence[float | None], **style: Any) -> Figure:
    x = [_time(window.window_start) for window in windows]
    return {"name": name, "x": x, "y": y, "yhoverformat": ",.12~g", **style}


def _band(windows: Sequence[Window], half: timedelta) -> list[Figure]:
    """Return the expected values: an area where they have both bounds, and a line where one."""
    outline: list[tuple[str, float | None]] = []
    for has_both, group in groupby(windows, lambda w: None not in (w.lower, w.upper)):
        if has_both:
            run = list(group)
            outline += _steps(run, [w.upper for w in run], half)
            outline += reversed(_steps(run, [w.lower for w in run], half))
            outline.append((outline[-1][0], None))

    def trace(name: str, points: list[tuple[str, float | None]], **style: Any) -> Figure:
        x, y = zip(*points, strict=True)
        return {"name": name, "x": x, "y": y, "mode": "lines", "hoverinfo": "skip", **style}

    traces = []
    if outline:
        area = {"fill": "toself", "fillcolor": "rgba(59,130,214,.15)"}
        edge = {"width": 1, "color": "rgba(59,130,214,.25)"}
        traces.append(trace("expected", outline, line=edge, **area))
    for name, bounds in {
        "lowest expected": [w.lower if w.upper is None else None for w in windows],
        "highest expected": [w.upper if w.lower is None else None for w in windows],
    }.items():
        if any(bounds):  # a bound of zero is the axis
            dashes = {"width": 1, "color": _GREY, "dash": "dash"}
            traces.append(trace(name, _steps(windows, bounds, half), line=dashes))
    return traces


def _steps(
    windows: Sequence[Window], levels: Sequence[float | None], half: timedelta
) -> list[tuple[str, float | None]]:
    """Return the corners of a line that is level across each window, so a lone one shows too."""
    corners = []
    for level, group in groupby(zip(windows, levels, strict=True), lambda pair: pair[1]):
        starts = [window.window_start for window, _ in group]
        corners += [(_time(starts[0] - half), level), (_time(starts[-1] + half), level)]
    return corners


def _shading(series: Series) -> list[Figure]:
    """Return a shaded column over each run of windows that are not good."""
    shapes: list[Figure] = []
    half = GRAINS[series.grain].longest / 2
    named = set()  # the states that are in the legend
    for state, group in groupby(zip(series.windows, series.states, strict=True), lambda p: p[1]):
        if state != "good":
            starts = [window.window_start for window, _ in group]
            place = {"x0": _time(starts[0] - half), "x1": _time(starts[-1] + half)}
            height = {"yref": "paper", "y0": 0, "y1": 1}
            look = {"fillcolor": _SHADES[LEVEL_OF[state]], "line": {"width": 0}, "layer": "below"}
            legend = {"name": in_words(state), "showlegend": state not in named}
            shapes.append({**legend, **place, **height, **look})
            named.add(state)
    return shapes


def _time(local: datetime) -> str:
    return local.isoformat(" ", "minutes")[:16]
