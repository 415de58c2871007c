"""Figures that compare a comparison's rows. Each row is drawn from the same seeds as in the tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from colorfast.reports import statistics
from colorfast.reports.comparison import Comparison
from colorfast.reports.description import Breakdown
from colorfast.reports.entry import Entry
from colorfast.reports.labels import label_of, varying
from colorfast.reports.style import Looks, Plot, add_legend, new_axes, plot_of, printable
from colorfast.reports.summary import Summary
from colorfast.reports.wording import unique

MOST_LINES = 12
_MOST_SWEPT = 4
_VARIANTS = [("-", "full"), ("--", "none"), ("-.", "left"), ((0, (5, 1, 1, 1, 1, 1)), "top"), ((0, (8, 4)), "right")]
_COSTS = {"train_seconds": ("training time", "s", 1), "memory_bytes": ("what the strategy stores", "MB", 1e6)}


def shown_entries(comparison: Comparison) -> list[Entry]:
    """As many as a figure can hold: a bound, then each strategy's best, then the rest, in the table's order."""
    entries = [entry for entry in comparison.entries if entry.scored]
    best = set({entry.strategy: entry for entry in reversed(entries)}.values())
    chosen = sorted(entries, key=lambda entry: (entry not in best, not entry.is_bound))[:MOST_LINES]
    return [entry for entry in entries if entry in chosen]


def curves(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    if not comparison.has_stream:
        return
    for name in comparison.test_sets:
        title = comparison.description.test_sets[name].title
        entries = [entry for entry in shown_entries(comparison) if any(name in run.curves for run in entry.scored)]
        labels = _legend_labels(comparison, entries)
        axes = new_axes("Training done, %", f"{title}: accuracy, %", labels)
        bounds = [entry for entry in entries if entry.is_bound]
        handles = {}
        for entry, label, style in zip(entries, labels, _styles(entries, looks), strict=True):
            if entry.is_bound:
                handles[label] = _bound(axes, entry, name, looks, bounds.index(entry))
            else:
                handles[label] = _curve(axes, entry, name, style, band_alpha=0.4 / max(3, len(entries)))
        add_legend(axes, handles)
        yield plot_of(f"curve-{name}", f"{title}: the mean over seeds, with its 95% band.", axes)


def _curve(axes: Axes, entry: Entry, test_set: str, style: dict[str, Any], band_alpha: float) -> Any:
    runs = [summary for summary in entry.scored if test_set in summary.curves]
    x = 100 * align(runs, [summary.progress for summary in runs]).mean(axis=0)
    y = 100 * align(runs, [summary.curves[test_set] for summary in runs])
    middle, half = y.mean(axis=0), statistics.half_width(y)
    [line] = axes.plot(x, middle, markevery=max(1, len(x) // 10), **style)
    low, high = np.clip([middle - half, middle + half], 0, 100)
    axes.fill_between(x, low, high, color=style["color"], alpha=band_alpha, linewidth=0)
    return line


def align(runs: Sequence[Summary], series: Sequence[np.ndarray]) -> np.ndarray:
    """[seeds, ..., points]. Seeds have the same points, unless the steps are coarser than they are."""
    first = runs[0].progress
    if all(len(summary.progress) == len(first) for summary in runs):
        return np.stack(series)
    latest = [np.searchsorted(summary.progress, first, side="right") - 1 for summary in runs]
    return np.stack([values[..., points] for values, points in zip(series, latest, strict=True)])


def swept_settings(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    """A figure for each setting that varies while all else stays the same, the seeds included."""
    entries = [entry for entry in comparison.entries if entry.scored]
    sweeps = ((name, _sweep_lines(entries, name)) for name in varying(entry.settings for entry in entries))
    for name, lines in islice((sweep for sweep in sweeps if sweep[1]), _MOST_SWEPT):
        yield _swept_setting(comparison, name, lines, looks)


def _sweep_lines(entries: Sequence[Entry], name: str) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        if name in entry.settings:
            seeds = tuple(summary.seed for summary in entry.scored)
            others = repr(sorted((entry.settings | {name: None}).items()))
            groups[entry.strategy, entry.unranked, seeds, others, frozenset(entry.code.items())].append(entry)
    # Two rows at one value differ in the content of a file, so they are not on one line.
    lines = [line for line in groups.values() if 1 < len(line) == len({str(row.shown_setting(name)) for row in line})]
    return lines[:MOST_LINES]


def _swept_setting(comparison: Comparison, name: str, lines: list[list[Entry]], looks: Looks) -> Plot:
    metric = comparison.description.headline
    values = [entry.shown_setting(name) for line in lines for entry in line]
    is_numeric = all(type(value) in (int, float) for value in values)
    levels: list[Any] = sorted(set(values)) if is_numeric else sorted(set(map(str, values)))
    labels = unique(_line_label(comparison, line, name) for line in lines)
    bounds = [entry for entry in comparison.entries if entry.is_bound and not any(entry in line for line in lines)]
    axes = new_axes(name, _headline_axis(comparison), [*labels, *(entry.title for entry in bounds[:1])])
    handles = {entry.title: _bound(axes, entry, metric, looks) for entry in bounds[:1]}
    for line, label, style in zip(lines, labels, _styles([line[0] for line in lines], looks), strict=True):
        x = [entry.shown_setting(name) for entry in line]
        if not is_numeric:
            x = [levels.index(str(value)) for value in x]
        y, half = 100 * np.array([[entry.mean(metric), entry.half_width(metric)] for entry in line]).T
        order = np.argsort(x)
        handles[label] = axes.errorbar(np.sort(x), y[order], half[order], capsize=2, **style)
    if is_numeric and levels[0] > 0 and levels[-1] >= 10 * levels[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    places = np.unique(np.linspace(0, len(levels) - 1, 8).round().astype(int))
    ticks = [levels[place] if is_numeric else place for place in places]
    axes.set_xticks(ticks, [printable(str(levels[place])[-14:]) for place in places])
    add_legend(axes, handles)
    return plot_of(f"setting-{name}", f"Accuracy against {name}, with 95% intervals.", axes)


def _line_label(comparison: Comparison, line: Sequence[Entry], name: str) -> str:
    parts = [part for key, part in line[0].label_parts.items() if key != ("setting", name)]
    parts += [f"{caveat} at {name}={entry.shown_setting(name)}" for entry in line for caveat in entry.caveats]
    return label_of(line[0].strategy, parts) + _standing(comparison, line[0])


def costs(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    metric = comparison.description.headline
    series: dict[str, list[Entry]] = defaultdict(list)
    for entry in comparison.entries:
        if entry.scored:
            series[label_of(entry.strategy, entry.caveats) + _standing(comparison, entry)].append(entry)
    if sum(map(len, series.values())) < 2:
        return
    shown = set(shown_entries(comparison))
    series = {label: entries for label, entries in series.items() if shown.intersection(entries)}
    styles = list(_styles([entries[0] for entries in series.values()], looks))
    for cost, (meaning, unit, scale) in _COSTS.items():
        axes = new_axes(f"{meaning.capitalize()}, {unit}", _headline_axis(comparison), series)
        handles = {}
        largest = 0.0
        for (label, entries), style in zip(series.items(), styles, strict=True):
            x = np.array([entry.mean(cost) for entry in entries]) / scale
            y, half = 100 * np.array([[entry.mean(metric), entry.half_width(metric)] for entry in entries]).T
            style.update(linestyle="", linewidth=1, markersize=6)
            handles[label] = axes.errorbar(x, y, half, **style)
            largest = max(largest, x.max())
        if cost == "memory_bytes" and largest > 10:
            axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xlim(left=-0.2)
        add_legend(axes, handles)
        yield plot_of(f"cost-{cost}", f"Accuracy against {meaning}, with 95% intervals.", axes)


def breakdowns(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    """The accuracy on parts of each test set, before and after the second phase."""
    metrics = comparison.header["metrics"]
    for breakdown in comparison.description.breakdowns:
        parts = [part for part, metric in breakdown.before.items() if metrics.get(metric) is not None]
        if not parts:
            continue
        caption = breakdown.caption
        if breakdown.after:
            caption += " Each line runs from before the second phase to the marker, after it."
        yield plot_of(breakdown.name, caption, _dots(comparison, breakdown, parts, looks))


def _dots(comparison: Comparison, breakdown: Breakdown, parts: list[str], looks: Looks) -> Axes:
    entries = shown_entries(comparison)
    labels = _legend_labels(comparison, entries)
    axes = new_axes("", f"{comparison.description.test_sets[breakdown.test_set].title}: accuracy, %", labels)
    handles = {}
    offsets = np.linspace(-0.4, 0.4, len(entries) + 2)[1:-1]
    for entry, label, offset, style in zip(entries, labels, offsets, _styles(entries, looks), strict=True):
        x = np.arange(len(parts)) + offset
        before = [100 * entry.mean(breakdown.before[part]) for part in parts]
        after = [100 * entry.mean(breakdown.after[part]) for part in parts] if breakdown.after else before
        axes.vlines(x, before, after, color=style["color"], linewidth=1.2)
        axes.plot(x, before, "_", color=style["color"], markersize=5)
        style.update(linestyle="")
        [handles[label]] = axes.plot(x, after, **style)
    axes.set_xticks(range(len(parts)), [printable(part).replace(" ", "\n") for part in parts])
    axes.set_xlim(-0.5, len(parts) - 0.5)
    axes.grid(False, axis="x")
    add_legend(axes, handles)
    return axes


def _legend_labels(comparison: Comparison, entries: Sequence[Entry]) -> list[str]:
    return unique(entry.label + _standing(comparison, entry) for entry in entries)


def _standing(comparison: Comparison, entry: Entry) -> str:
    """What follows a row's label in a legend, since a saved figure has no table beside it."""
    if entry.unranked:
        return f", {entry.unranked}"
    if entry in comparison.incomplete:
        return ", not ranked: some seeds failed" if entry.failed else ", not ranked: other seeds"
    return ""


def _headline_axis(comparison: Comparison) -> str:
    description = comparison.description
    return f"{description.metrics[description.headline].title}: accuracy, %"


def _styles(entries: Sequence[Entry], looks: Looks) -> Iterator[dict[str, Any]]:
    """A strategy keeps its colour, so its variants differ by dashes and by how their markers are filled."""
    for index, entry in enumerate(entries):
        earlier = sum(other.strategy == entry.strategy for other in entries[:index])
        dashes, fill = _VARIANTS[earlier % len(_VARIANTS)]
        yield looks.of(entry.strategy, 5) | {"linestyle": dashes, "fillstyle": fill, "linewidth": 1.4}


def _bound(axes: Axes, entry: Entry, metric: str, looks: Looks, earlier: int = 0) -> Any:
    dots = (0, (1, 1.5 + 2 * earlier))
    return axes.axhline(100 * entry.mean(metric), color=looks.colours[entry.strategy], linestyle=dots, linewidth=1.5)
