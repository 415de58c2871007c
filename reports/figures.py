"""Charts that compare a comparison's rows. Each row is drawn from the same seeds as in the tables.

To add a chart, write a function that yields a `Gallery`, and list it in `galleries`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from colorfast.reports import looks, statistics
from colorfast.reports.chart import Axis, Chart, Gallery, Point, Series
from colorfast.reports.comparison import Comparison
from colorfast.reports.costs import COSTS, Cost
from colorfast.reports.description import Breakdown
from colorfast.reports.entry import Entry
from colorfast.reports.labels import label_of, varying
from colorfast.reports.summary import LOGGED_PLACES, RAISED_ACCURACIES, Summary
from colorfast.reports.table import Cell, number, percent
from colorfast.reports.wording import listed, unique

MOST_LINES = 10  # that are drawn at first
_MOST_CHARTS = 12  # of one kind
_PROGRESS = Axis("Training done, %", "percent")


def galleries(comparison: Comparison) -> list[Gallery]:
    makers = (curves, calibrated_curves, logged_values, swept_settings, costs)
    return [gallery for make in makers for gallery in make(comparison) if gallery.charts]


def first_choice(comparison: Comparison, most: int) -> list[Entry]:
    """If not all rows fit: a bound, then each strategy's best, then the rest. They keep the table's order."""
    entries = comparison.scored
    best = set({entry.strategy: entry for entry in reversed(entries)}.values())
    chosen = set(sorted(entries, key=lambda entry: (entry not in best, not entry.is_bound))[:most])
    return [entry for entry in entries if entry in chosen]


def scores(comparison: Comparison) -> Gallery | None:
    """Each row's final score, with its interval and its seeds."""
    if len(comparison.summaries) < 2:
        return None
    charts = []
    for metric in comparison.compared[:_MOST_CHARTS]:
        title = comparison.description.metrics[metric].title
        series = []
        for entry in comparison.scored:
            point = Point("", Cell(""), entry.score(metric), tuple((100 * entry.values(metric)).tolist()))
            series.append(_series(comparison, entry, [point]))
        series += _blind_level(comparison, metric)
        charts.append(Chart("strips", f"scores-{metric}", title, Axis(""), _accuracy_axis(title), series))
    note = "A dashed line is the best blind baseline." if comparison.best_blind(comparison.description.headline) else ""
    if comparison.has_several_seeds:
        note = f"Each marker is a mean, with its 95% interval. Each short upright line is one seed. {note}"
    return _gallery(comparison, "Final scores", note, charts, most=2 * MOST_LINES)


def curves(comparison: Comparison) -> Iterator[Gallery]:
    if not comparison.has_stream:
        return
    charts = []
    for name in comparison.test_sets:
        title = comparison.description.test_sets[name].title
        series = []
        for entry in comparison.scored:
            runs = [summary for summary in entry.scored if name in summary.curves]
            if runs and entry.is_bound and len(comparison.scored) > 1:
                series.append(_level(comparison, entry, name))
            elif runs:
                progress = 100 * _aligned(runs, [summary.progress for summary in runs]).mean(axis=0)
                accuracy = 100 * _aligned(runs, [summary.curves[name] for summary in runs])
                curve = _series(comparison, entry, _points(progress, accuracy, ".1f"))
                series.append(curve._replace(seeds=tuple(summary.seed for summary in runs)))
        charts.append(Chart("curves", f"curve-{name}", title, _PROGRESS, _accuracy_axis(title), series))

    sentences = ["The model is tested on each whole test set several times during training."]
    if any(summary.is_sampled for summary in comparison.summaries):
        sentences = ["Curves use a fixed sample of the larger test sets, so their ends may differ from the table."]
    if comparison.header.get("first_phase"):
        sentences.append("The curves cover the second phase.")
    if comparison.has_several_seeds:
        sentences.append("Each curve is a mean over seeds.")
    if any(series.level for chart in charts for series in chart.series):
        sentences.append("A dotted line is an upper bound's final accuracy.")
    yield _gallery(comparison, "Accuracy during training", " ".join(sentences), charts)


def calibrated_curves(comparison: Comparison) -> Iterator[Gallery]:
    series = []
    for entry in comparison.scored:
        if runs := [summary for summary in entry.scored if summary.calibrated is not None]:
            accuracy = 100 * np.array([summary.calibrated for summary in runs])
            reached = np.count_nonzero(accuracy.any(axis=0)) + 1
            points = _points(100 * RAISED_ACCURACIES[:reached], accuracy[:, :reached], ".1f")
            series.append(_series(comparison, entry, points)._replace(seeds=tuple(summary.seed for summary in runs)))
    if series:
        description = comparison.description
        _, *names = next(curve for run in comparison.summaries if (curve := run.run.calibrated_curve) is not None)
        lowered, raised = (description.test_sets[str(name)].title for name in names)
        note = (
            f"Along each curve, a growing bias is added to the labels that an example's {description.nouns.group} "
            "never had in training. Higher and further right is better."
        )
        chart = Chart(
            "curves", "calibrated", "Calibrated curve", _accuracy_axis(raised), _accuracy_axis(lowered), series
        )
        yield _gallery(comparison, f"{lowered} against {raised.lower()}", note, [chart])


def logged_values(comparison: Comparison) -> Iterator[Gallery]:
    names = list(dict.fromkeys(name for entry in comparison.scored for run in entry.scored for name in run.logged))
    charts = []
    for name in names[:_MOST_CHARTS]:
        series = []
        for entry in comparison.scored:
            nothing = np.full(LOGGED_PLACES, np.nan)
            values = np.stack([summary.logged.get(name, nothing) for summary in entry.scored])
            places = np.flatnonzero(np.isfinite(values).any(axis=0))
            if len(places):
                series.append(_series(comparison, entry, _points(places, values[:, places], ".4g")))
        if series:
            charts.append(Chart("curves", f"logged-{name}", name, _PROGRESS, Axis(name), series))
    note = "Values that were logged during training. Each point is the average over one per cent of training"
    note += ", and over the seeds that logged a value there." if comparison.has_several_seeds else "."
    note += " NaN and infinite values are left out."
    if left_out := names[_MOST_CHARTS:]:
        note += f" Not drawn: {listed(left_out)}. Each run's logged.csv has them all."
    yield _gallery(comparison, "Logged values", note, charts)


def swept_settings(comparison: Comparison) -> Iterator[Gallery]:
    """A chart for each setting that varies while all else stays the same, the seeds included."""
    entries = comparison.scored
    sweeps = ((name, _sweep_lines(entries, name)) for name in varying(entry.settings for entry in entries))
    for name, lines in islice((sweep for sweep in sweeps if sweep[1]), _MOST_CHARTS):
        labels = unique(_line_label(comparison, line, name) for line in lines)
        charts = [_swept_setting(comparison, name, lines, labels, metric) for metric in comparison.compared[:3]]
        note = f"Along each line, only {name} changes.{_error_bars(comparison)}"
        yield Gallery(f"Accuracy against {name}", note, charts, hidden=set(labels[MOST_LINES:]))


def costs(comparison: Comparison) -> Iterator[Gallery]:
    if len(comparison.scored) < 2:
        return
    recorded = [cost for cost in COSTS if any(np.isfinite(entry.mean(cost.key)) for entry in comparison.scored)]
    charts = [_cost_chart(comparison, cost) for cost in recorded]
    note = f"Higher and further left is better.{_error_bars(comparison)}"
    if any(series.level for chart in charts for series in chart.series):
        note += " A dotted line is an upper bound, which keeps all the data."
    yield _gallery(comparison, "Accuracy against cost", note, charts, most=2 * MOST_LINES)


def breakdown_parts(comparison: Comparison, breakdown: Breakdown) -> list[str]:
    """Those that hold any example."""
    metrics = comparison.header.get("metrics", {})
    return [part for part, metric in breakdown.before.items() if metrics.get(metric) is not None]


def breakdown_gallery(comparison: Comparison, breakdown: Breakdown, parts: Sequence[str]) -> Gallery:
    """The accuracy on parts of a test set, before and after the second phase."""
    series = []
    for entry in comparison.scored:
        points = []
        for part in parts:
            before = entry.score(breakdown.before[part])
            if breakdown.after:
                points.append(Point(part, Cell(part), entry.score(breakdown.after[part]), before=before))
            else:
                points.append(Point(part, Cell(part), before))
        series.append(_series(comparison, entry, points))
    title = comparison.description.test_sets[breakdown.test_set].title
    chart = Chart("dots", breakdown.name, title, Axis("", "names", tuple(parts)), _accuracy_axis(title), series)
    note = ""
    if breakdown.after:
        chart.title += ": before (grey bar) and after (marker)"
        note = "A grey bar is the accuracy before the second phase, and a marker is the accuracy after it."
    return _gallery(comparison, breakdown.caption.removesuffix("."), note + _error_bars(comparison), [chart])


def _gallery(comparison: Comparison, title: str, note: str, charts: list[Chart], most: int = MOST_LINES) -> Gallery:
    hidden = set(comparison.scored) - set(first_choice(comparison, most))
    return Gallery(title, note, charts, {comparison.full_label(entry) for entry in hidden})


def _series(comparison: Comparison, entry: Entry, points: list[Point]) -> Series:
    seeds = tuple(summary.seed for summary in entry.scored)
    return Series(comparison.full_label(entry), comparison.looks[entry], points, seeds=seeds)


def _level(comparison: Comparison, entry: Entry, metric: str) -> Series:
    return Series(entry.title, comparison.looks[entry].as_level(), [], level=entry.score(metric))


def _blind_level(comparison: Comparison, metric: str) -> list[Series]:
    blind = comparison.best_blind(metric)
    return [Series(f"blind: {blind[0]}", looks.BLIND, [], level=percent(blind[1]))] if blind else []


def _accuracy_axis(title: str) -> Axis:
    return Axis(f"{title}: accuracy, %", "percent")


def _error_bars(comparison: Comparison) -> str:
    return " Upright lines are 95% intervals." if comparison.has_several_seeds else ""


def _points(progress: np.ndarray, values: np.ndarray, digits: str) -> list[Point]:
    """`values` is [seeds, points]."""
    columns = [progress, statistics.mean(values), statistics.half_width(values), values.T]
    return [
        Point(round(x, 3), number(x, digits=".1f"), number(mean, half_width, digits), tuple(seeds))
        for x, mean, half_width, seeds in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _aligned(runs: Sequence[Summary], series: Sequence[np.ndarray]) -> np.ndarray:
    """[seeds, points]. Seeds have the same points, unless the steps are coarser than they are."""
    first = runs[0].progress
    if all(len(summary.progress) == len(first) for summary in runs):
        return np.stack(series)
    latest = [np.searchsorted(summary.progress, first, side="right") - 1 for summary in runs]
    return np.stack([values[points] for values, points in zip(series, latest, strict=True)])


def _sweep_lines(entries: Sequence[Entry], name: str) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        if name in entry.settings:
            seeds = tuple(summary.seed for summary in entry.scored)
            others = repr(sorted((entry.settings | {name: None}).items()))
            groups[entry.strategy, entry.unranked, seeds, others, frozenset(entry.code.items())].append(entry)
    # Two rows at one value differ in the content of a file, so they are not on one line.
    return [line for line in groups.values() if 1 < len(line) == len({str(row.shown_setting(name)) for row in line})]


def _line_label(comparison: Comparison, line: Sequence[Entry], name: str) -> str:
    parts = [part for key, part in line[0].label_parts.items() if key != ("setting", name)]
    parts += [f"{caveat} at {name}={entry.shown_setting(name)}" for entry in line for caveat in entry.caveats]
    return label_of(line[0].strategy, parts) + comparison.standing(line[0])


def _swept_setting(
    comparison: Comparison, name: str, lines: list[list[Entry]], labels: list[str], metric: str
) -> Chart:
    axis = _setting_axis(name, [entry.shown_setting(name) for line in lines for entry in line])
    series = []
    line_looks = looks.looks_of([line[0].strategy for line in lines], comparison.upper_bounds)
    for line, label, look in zip(lines, labels, line_looks, strict=True):
        points = []
        for entry in line:
            value = entry.shown_setting(name)
            points.append(Point(str(value) if axis.scale == "names" else value, Cell(str(value)), entry.score(metric)))
        series.append(Series(label, look, sorted(points, key=lambda point: point.x)))
    bounds = [entry for entry in comparison.scored if entry.is_bound and not any(entry in line for line in lines)]
    series += [_level(comparison, entry, metric) for entry in bounds[:1]]
    title = comparison.description.metrics[metric].title
    return Chart("lines", f"setting-{name}-{metric}", title, axis, _accuracy_axis(title), series)


def _setting_axis(name: str, values: Sequence[Any]) -> Axis:
    if not all(type(value) in (int, float) for value in values):
        return Axis(name, "names", tuple(sorted(set(map(str, values)))))
    levels = tuple(sorted(set(values)))
    is_wide = levels[0] > 0 and levels[-1] >= 10 * levels[0]
    return Axis(name, "log" if is_wide else "linear", levels)


def _cost_chart(comparison: Comparison, cost: Cost) -> Chart:
    metric = comparison.description.headline
    series, amounts = [], []
    for entry in comparison.scored:
        cell = cost.cell(entry)
        if entry.is_bound and cost.of_upper_bound:
            level = _level(comparison, entry, metric)
            marker = comparison.looks[entry].marker  # for the legend, which the charts of other costs share
            series.append(level._replace(look=level.look._replace(marker=marker)))
        elif cell.value is not None and not math.isnan(cell.value):
            amounts.append(cell.value)
            series.append(_series(comparison, entry, [Point(cell.value, cell, entry.score(metric))]))
    axis = Axis(cost.heading, "from zero")
    smallest = min(filter(None, amounts), default=0)
    if max(amounts, default=0) > 30 * smallest > 0:
        powers = range(math.floor(math.log10(smallest)), math.ceil(math.log10(max(amounts))) + 1)
        axis = Axis(cost.heading, "symlog", (0, *(10.0**power for power in powers)))
    title = comparison.description.metrics[metric].title
    return Chart("dots", f"cost-{cost.key}", cost.title, axis, _accuracy_axis(title), series)
