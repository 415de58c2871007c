"""What a chart shows, apart from how it is drawn."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from colorfast.reports.looks import Look
from colorfast.reports.table import Cell, Row, Table


class Axis(NamedTuple):
    title: str
    scale: Literal["linear", "from zero", "percent", "log", "symlog", "names"] = "linear"
    ticks: tuple[float | str, ...] = ()  # for "names", all of them in order


class Point(NamedTuple):
    x: float | str
    x_cell: Cell  # how x is written
    y: Cell  # with its interval
    seeds: tuple[float, ...] = ()  # each seed's own value
    before: Cell | None = None  # an earlier value, drawn as a bar behind the point


class Series(NamedTuple):
    name: str  # unique in its gallery
    look: Look
    points: list[Point]
    level: Cell | None = None  # in place of points: a line across the chart
    seeds: tuple[int, ...] = ()  # the numbers of its points' seeds


@dataclass
class Chart:
    """Series of points: `curves` with bands, `lines` or `dots` with error bars, or `strips`, a line for each series."""

    kind: Literal["curves", "lines", "dots", "strips"]
    name: str  # for its files
    title: str
    x: Axis
    y: Axis
    series: list[Series]

    def table(self) -> Table:
        rows = []
        for series in self.series:
            if series.level:
                rows.append([Cell(series.name), Cell(""), series.level, Cell("")])
            rows += [[Cell(series.name), point.x_cell, point.y, point.before or Cell("")] for point in series.points]
        table = Table(self.name, ["Strategy", self.x.title or "Part", self.y.title, "Before, %"], list(map(Row, rows)))
        if self.kind == "strips":
            table.hidden.add(1)
        if not any(point.before for series in self.series for point in series.points):
            table.hidden.add(3)
        return table


@dataclass
class Heatmap:
    name: str  # for its files
    title: str
    x_title: str
    y_title: str
    columns: list[str]  # unique, as are the rows
    rows: list[str]
    values: np.ndarray  # [rows, columns], in per cent or in points. NaN leaves a cell empty
    legend: str
    is_forgetting: bool = False  # whether it shows points lost over time, not shares
    counts: np.ndarray | None = None  # [rows, columns], the examples behind the values

    def table(self) -> Table:
        """The counts, if there are any."""
        values, digits = (self.values, ".1f") if self.counts is None else (self.counts, ".0f")
        rows = [
            Row([Cell(name), *(Cell("", value, digits=digits) for value in line)])
            for name, line in zip(self.rows, values.tolist(), strict=True)
        ]
        return Table(self.name, [f"{self.y_title} \\ {self.x_title}", *self.columns], rows)


@dataclass
class Gallery:
    """Charts that share one legend."""

    title: str
    note: str
    charts: list[Chart]
    hidden: set[str] = field(default_factory=set)  # series that are not drawn until the reader asks

    @property
    def legend(self) -> dict[str, Look]:
        return {series.name: series.look for chart in self.charts for series in chart.series}

    @property
    def has_bands(self) -> bool:
        curves = [series for chart in self.charts if chart.kind == "curves" for series in chart.series]
        return any(len(series.seeds) > 1 for series in curves)

    @property
    def spread(self) -> str:
        """What is drawn around curves at first. More bands than this would merge."""
        lines = {series.name for chart in self.charts for series in chart.series if series.points} - self.hidden
        return "band" if len(lines) <= 4 else "none"
