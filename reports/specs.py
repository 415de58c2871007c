"""Charts as Vega-Lite specifications, ready for a paper. The page adapts the same ones to the screen.

Users' text goes only into data and titles, never into a field's name or an expression.
The page relies on the parameters, and on the layer named `values`, whose data have a `place` and a `text` to read out.
"""

import math
from collections.abc import Iterable, Iterator
from textwrap import wrap
from typing import Any

import numpy as np

from colorfast.reports.chart import Axis, Chart, Gallery, Heatmap, Point, Series
from colorfast.reports.looks import GREY
from colorfast.reports.table import Cell
from colorfast.reports.wording import printable, shortened, unique

type Spec = dict[str, Any]

_WIDTH, _HEIGHT = 320, 240
_NARROWEST_RANGE = 20  # points. A narrower axis would make noise look like a difference
_MOST_MARKERS = 12  # on one curve
_LEVEL_SYMBOL = "M-1.6,-.2H-.4V.2H-1.6ZM.4,-.2H1.6V.2H.4Z"
_LINES_OF_TEXT = "split(datum.label, '\\n')"
_CONFIG = {
    "font": "Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif",
    "aria": False,  # the page reads values out itself, and has the tables
    "view": {"stroke": None},
    "title": {"fontSize": 12, "anchor": "start", "frame": "bounds"},
    "axis": {
        "labelFontSize": 10.5,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "labelLimit": 0,
        "gridColor": GREY,
        "gridOpacity": 0.2,
        "domainColor": GREY,
        "tickColor": GREY,
    },
    "legend": {"labelFontSize": 10.5, "titleFontWeight": "normal", "labelLimit": 0, "symbolLimit": 0},
}


def chart_spec(chart: Chart, gallery: Gallery) -> Spec:
    names = [printable(series.name) for series in chart.series]
    shown = [name for name, series in zip(names, chart.series, strict=True) if series.name not in gallery.hidden]
    data = [datum for series in chart.series for datum in _data(chart, series)]
    spec = _frame(chart.title, data)
    if len(shown) < len(names):
        spec["title"]["subtitle"] = f"{len(shown)} of {len(names)} are drawn."
    spec["params"] = [
        {"name": "shown", "value": shown},
        {"name": "spread", "value": gallery.spread},
        {"name": "highlighted", "value": ""},
    ]
    spec["transform"] = [{"filter": "indexof(shown, datum.series) >= 0"}]

    def by_series(values: list[Any]) -> Spec:
        legend = {
            "title": None,
            "values": {"expr": "shown"},
            "orient": "right",
            "symbolOpacity": 1,
            "symbolStrokeWidth": 0,
        }
        return {"field": "series", "type": "nominal", "scale": {"domain": names, "range": values}, "legend": legend}

    looks = [series.look for series in chart.series]
    channels = {
        "color": by_series([look.colour for look in looks]),
        "shape": by_series([_LEVEL_SYMBOL if series.level else series.look.marker for series in chart.series]),
        "strokeDash": by_series([list(look.dashes) for look in looks]),
    }
    layout = _strips if chart.kind == "strips" else _plane
    return spec | layout(chart, data, channels)


def heatmap_spec(heatmap: Heatmap) -> Spec:
    rows, columns = _tick_names(heatmap.rows), _tick_names(heatmap.columns)
    cells = []
    for row, column in np.argwhere(np.isfinite(heatmap.values)).tolist():
        value = float(heatmap.values[row, column])
        text = f"{value:z.1f} points forgotten" if heatmap.is_forgetting else f"{value:.1f}%"
        if heatmap.counts is not None:
            text = f"{heatmap.counts[row, column]:,.0f} ({text})"
        cells.append([row, column, round(value, 1), text])

    spec = _frame(heatmap.title, [{"cell": cells}])
    spec["params"] = [
        {"name": "rowTicks", "value": rows},
        {"name": "columnTicks", "value": columns},
        {"name": "rowNames", "value": [f"{printable(name)}: " for name in heatmap.rows]},
        {"name": "columnNames", "value": [printable(f"{heatmap.x_title}: {name}") for name in heatmap.columns]},
    ]
    fields = {
        "row": "rowTicks[datum.cell[0]]",
        "column": "columnTicks[datum.cell[1]]",
        "value": "datum.cell[2]",
        "text": "rowNames[datum.cell[0]] + datum.cell[3]",
        "place": "columnNames[datum.cell[1]]",
    }
    spec["transform"] = [{"flatten": ["cell"]}, *({"calculate": code, "as": name} for name, code in fields.items())]
    colours: Spec = {"domain": [0, 100], "type": "sqrt", "range": ["#f7f4fb", "#9e7cc9", "#35126e"]}
    if heatmap.is_forgetting:
        colours["range"] = ["#f1efed", "#ee8a5f", "#7f1d12"]
    x_axis = {"labelAngle": 0 if heatmap.is_forgetting else -90, "labelOverlap": heatmap.is_forgetting and "greedy"}
    legend = {"title": printable(heatmap.legend), "orient": "bottom", "titleLimit": 0, "gradientThickness": 8}
    legend |= {"values": [0, 10, 25, 50, 100], "gradientLength": 160}
    encoding = {
        "x": _names("column", heatmap.x_title, columns, **x_axis),
        "y": _names("row", heatmap.y_title, rows),
        "color": {"field": "value", "type": "quantitative", "scale": colours, "legend": legend},
    }
    if not heatmap.is_forgetting:
        spec["width"] = max(_WIDTH, 12 * len(columns))
    height = len(rows) * (14 if len(rows) > 12 else 22)
    return spec | {"height": height, "layer": [{"name": "values", "mark": "rect", "encoding": encoding}]}


def _frame(title: str, data: list[Spec]) -> Spec:
    return {
        "title": {"text": wrap(printable(title), 52)},
        "width": _WIDTH,
        "height": _HEIGHT,
        "background": "white",
        "config": _CONFIG,
        "data": {"values": data},
    }


def _plane(chart: Chart, data: list[Spec], channels: Spec) -> Spec:
    x, y = _x_position(chart, data), _score_position(chart, data)
    line = {key: channels[key] for key in ("color", "strokeDash")}
    colour = {"color": channels["color"]}
    interval = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}}
    place = {"x": x, "y": y}
    layers = []
    if chart.kind == "dots" and chart.x.scale == "names":
        offset = {"xOffset": {"field": "series", "type": "nominal", "sort": None}}
        place, interval = place | offset, interval | offset
        bar = place | {"y": y | {"field": "before", "stack": None}}
        layers.append(_layer("isValid(datum.before)", {"type": "bar", "color": GREY}, bar, 0.3))
    if chart.kind == "curves":
        is_banded = "isValid(datum.low) && (spread == 'band' || spread == 'none' && highlighted == datum.series)"
        layers.append(_layer(is_banded, {"type": "area"}, interval | colour, 0.16))
        of_seeds = place | colour | {"y": y | {"field": "value"}, "detail": {"field": "seed", "type": "nominal"}}
        each_seed = _layer("isValid(datum.seed) && spread == 'seeds'", {"type": "line", "size": 0.8}, of_seeds, 0.5)
        each_seed["transform"].append({"flatten": ["value", "seed"]})
        layers.append(each_seed)
    else:
        layers.append(_layer("isValid(datum.low)", {"type": "rule", "size": 1.3}, interval | colour))
    layers.append(_layer("datum.isLevel", {"type": "rule", "size": 1.5}, {"y": y} | line))
    if chart.kind != "dots":
        layers.append(_layer("!datum.isLevel", {"type": "line", "size": 1.8}, place | line))
    return {"layer": [*layers, _markers(place, channels, 38 if chart.kind == "curves" else 60)]}


def _strips(chart: Chart, data: list[Spec], channels: Spec) -> Spec:
    """Each series has a line of the chart, with its name beside it. Only levels need a legend."""
    x = _score_position(chart, data)
    names: Spec = {"labelExpr": _LINES_OF_TEXT, "labelLineHeight": 11, "labelPadding": 6, "ticks": False}
    names["labelOffset"] = {"expr": f"-5.5 * (length({_LINES_OF_TEXT}) - 1)"}  # centres a name of several lines
    y = {"field": "label", "type": "nominal", "sort": None, "title": None, "axis": names}
    levels = [printable(series.name) for series in chart.series if series.level]
    below = {"values": levels, "orient": "bottom", "direction": "vertical"}
    for channel in channels.values():
        channel["legend"] = channel["legend"] | below if levels else None
    colour = {"color": channels["color"]}
    interval = {"x": x | {"field": "low"}, "x2": {"field": "high"}, "y": y}
    of_seeds = {"x": x | {"field": "value"}, "y": y}
    tick = {"type": "tick", "size": 13, "thickness": 1.3}
    each_seed = _layer("isValid(datum.seed)", tick, of_seeds | colour, 0.6)
    each_seed["transform"].append({"flatten": ["value"]})
    layers = [
        _markers({"x": x, "y": y}, channels, 70),
        _layer("datum.isLevel", {"type": "rule", "size": 1.5}, {"x": x, "strokeDash": channels["strokeDash"]} | colour),
        _layer("isValid(datum.low)", {"type": "rule", "size": 1.3}, interval | colour),
        each_seed,
    ]
    lines = [_strip_label(series.name).count("\n") + 1 for series in chart.series if series.points]
    step = 11 + 11 * max(lines, default=1)
    return {"height": step * len(lines), "layer": layers, "usermeta": {"step": step}}


def _markers(place: Spec, channels: Spec, size: int) -> Spec:
    """Points without a marker are there too, invisible, so that the page can read them."""
    filling = {"condition": {"test": "datum.isPlain", "value": 0}, "value": 1}
    encoding = place | {"color": channels["color"], "shape": channels["shape"], "fillOpacity": filling}
    return {"name": "values"} | _layer("!datum.isLevel", {"type": "point", "filled": True, "size": size}, encoding)


def _layer(condition: str, mark: Spec, encoding: Spec, opacity: float = 1) -> Spec:
    is_faded = "highlighted && highlighted != datum.series"
    fading = {"condition": {"test": is_faded, "value": opacity * 0.2}, "value": opacity}
    return {
        "transform": [{"filter": condition}],
        "mark": mark | {"clip": True},
        "encoding": encoding | {"opacity": fading},
    }


def _names(field: str, title: str, names: Iterable[object], **options: Any) -> Spec:
    scale = {"domain": [printable(str(name)) for name in names]}
    return {"field": field, "type": "nominal", "title": _axis_title(title), "scale": scale, "axis": options}


def _numbers(field: str, axis: Axis, low: float, high: float) -> Spec:
    """The range is fixed, so that hiding a line does not move the others."""
    scale: Spec = {"type": "linear", "domain": [low, high], "nice": False, "padding": 8}
    if axis.scale == "log":
        scale["type"] = "log"
    if axis.scale == "symlog":  # logarithmic from its first tick after zero. Vega's padding ignores that constant
        start = float(axis.ticks[1])
        scale = {"type": "symlog", "constant": start, "domain": [-start / 2, 1.5 * high], "nice": False}
    options: Spec = {"labelOverlap": "greedy", "labelSeparation": 4, "labelFlush": False, "format": ",.6~g"}
    options |= {"values": list(axis.ticks)} if axis.ticks else {"tickCount": 6}
    return {"field": field, "type": "quantitative", "title": _axis_title(axis.title), "scale": scale, "axis": options}


def _axis_title(title: str) -> list[str] | None:
    return wrap(printable(title), 48) or None


def _x_position(chart: Chart, data: list[Spec]) -> Spec:
    if chart.x.scale == "names":
        return _names("x", chart.x.title, chart.x.ticks, labelAngle=0, labelExpr="split(datum.label, ' ')")
    if chart.x.scale == "percent":
        return _numbers("x", chart.x, 0, 100)
    low, high = _extent(data, ["x"])
    return _numbers("x", chart.x, 0 if chart.x.scale == "from zero" else low, high)


def _score_position(chart: Chart, data: list[Spec]) -> Spec:
    if chart.y.scale != "percent":  # without the intervals, which few seeds can make as wide as they like
        return _numbers("y", chart.y, *_extent(data, ["y", "value"]))
    low, high = _extent(data, ["y", "low", "high", "before", "value"])
    if any("before" in datum for datum in data):  # a bar starts at zero
        low = 0
    missing = max(0, _NARROWEST_RANGE - (high - low))
    low = min(max(0, low - missing / 2), 100 - _NARROWEST_RANGE)
    high = min(max(high, low + _NARROWEST_RANGE), 100)
    return _numbers("y", chart.y, 5 * math.floor(low / 5), 5 * math.ceil(high / 5))


def _extent(data: list[Spec], fields: list[str]) -> tuple[float, float]:
    found = [datum.get(field) for datum in data for field in fields]
    values = [value for item in found for value in (item if isinstance(item, list) else [item]) if value is not None]
    low, high = min(values, default=0), max(values, default=0)
    margin = 0 if low < high else abs(low) / 10 or 1
    return low - margin, high + margin


def _data(chart: Chart, series: Series) -> Iterator[Spec]:
    name = printable(series.name)
    if series.level and _is_finite(series.level.value):
        yield {"series": name, "isLevel": True, "y": series.level.value, "text": f"{name}: {series.level.text}"}
    points = [point for point in series.points if _is_finite(point.y.value)]
    stride = math.ceil(len(points) / _MOST_MARKERS) if chart.kind == "curves" else 1
    for index, point in enumerate(points):
        datum: Spec = {"series": name, "x": printable(point.x) if isinstance(point.x, str) else point.x}
        datum |= {"y": _rounded(point.y.value), **_interval(point.y, chart.y), **_readout(chart, series, point)}
        if len(point.seeds) > 1:
            datum |= {"value": list(map(_rounded, point.seeds)), "seed": list(series.seeds)}
        if point.before:
            datum["before"] = _rounded(point.before.value)
        if chart.kind == "strips":
            datum["label"] = _strip_label(series.name)
        if (len(points) - 1 - index) % stride:
            datum["isPlain"] = True
        yield datum


def _interval(cell: Cell, axis: Axis) -> Spec:
    if cell.value is None or cell.half_width is None:
        return {}
    low, high = cell.value - cell.half_width, cell.value + cell.half_width
    if axis.scale == "percent":
        low, high = max(low, 0), min(high, 100)
    return {"low": _rounded(low), "high": _rounded(high)}


def _readout(chart: Chart, series: Series, point: Point) -> Spec:
    text = f"{series.name}: {point.y.text}"
    if point.before:
        text += f" (before: {point.before.text})"
    if chart.kind != "strips":
        place = f"{chart.x.title}: {point.x_cell.text}" if chart.x.title else point.x_cell.text
        return {"place": printable(place), "text": printable(text)}
    seeds = [f"seed {seed}: {value:.1f}" for seed, value in zip(series.seeds, point.seeds, strict=True)]
    return {"place": printable(text), "text": "\n".join(seeds)}


def _strip_label(name: str) -> str:
    return "\n".join(wrap(printable(name), 24))


def _tick_names(names: list[str]) -> list[str]:
    return unique(shortened(printable(name), 18) for name in names)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _rounded(value: Any) -> float | None:
    """Enough digits to draw with. JSON has no NaN."""
    return float(f"{value:.6g}") if _is_finite(value) else None
