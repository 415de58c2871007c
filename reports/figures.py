"""Figures that compare a comparison's entries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from colorfast.reports import statistics
from colorfast.reports.comparison import Comparison, Entry, varying
from colorfast.reports.style import Looks, Plot, add_legend, new_axes
from colorfast.reports.tables import ranked_by, title

MOST_LINES = 12
_MOST_SWEPT = 4
_VARIANTS = [("-", "full"), ("--", "none"), ("-.", "left"), ((0, (5, 1, 1, 1, 1, 1)), "top"), ((0, (8, 4)), "right")]


def shown_entries(comparison: Comparison) -> list[Entry]:
    """As many as a figure can hold: a bound, then each strategy's best, then the rest, in the table's order."""
    entries = comparison.entries
    best = {entry.strategy: entry for entry in reversed(entries)}.values()
    chosen = sorted(entries, key=lambda entry: (entry not in best, not entry.is_bound))[:MOST_LINES]
    return [entry for entry in entries if entry in chosen]


def curves(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    entries = shown_entries(comparison)
    for name in comparison.test_sets if comparison.family != "one phase" else ():
        axes = new_axes("Training done, %", f"{title(name)}: accuracy, %", [entry.label for entry in entries])
        handles = {}
        for entry, style in zip(entries, _styles(entries, looks), strict=True):
            if entry.is_bound:
                handles[entry.label] = _bound(
                    axes, entry, name, looks, sum(own.is_bound for own in entries[: entries.index(entry)])
                )
                continue
            x = align(entry, [summary.progress for summary in entry.summaries]).mean(axis=0)
            y = align(entry, [summary.curves[name] for summary in entry.summaries])
            middle, half = 100 * y.mean(axis=0), 100 * statistics.half_width(y)
            [handles[entry.label]] = axes.plot(100 * x, middle, markevery=max(1, len(x) // 10), **style)
            band = (np.clip(middle + sign * half, 0, 100) for sign in (-1, 1))
            axes.fill_between(100 * x, *band, color=style["color"], alpha=0.4 / max(3, len(entries)), linewidth=0)
        add_legend(axes, handles)
        yield _plot(f"curve-{name}", f"{title(name)}: the mean over seeds, with its 95% band.", axes)


def align(entry: Entry, series: Sequence[np.ndarray]) -> np.ndarray:
    """[seeds, ..., points]. Seeds have the same points, unless the steps are coarser than they are."""
    first = entry.summaries[0].progress
    if all(len(summary.progress) == len(first) for summary in entry.summaries):
        return np.stack(series)
    latest = [np.searchsorted(summary.progress, first, side="right") - 1 for summary in entry.summaries]
    return np.stack([own[..., points] for own, points in zip(series, latest, strict=True)])


def swept_settings(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    """A figure for each setting that varies while all else stays the same."""
    metric, drawn = ranked_by(comparison), count()
    for name in varying([entry.traits for entry in comparison.entries]):
        groups: dict[str, list[Entry]] = defaultdict(list)
        for entry in comparison.entries:
            if name in entry.traits and not name.endswith(" version"):
                groups[repr([entry.strategy, entry.traits | {name: None}])].append(entry)
        lines = [own for own in groups.values() if len(own) > 1][:MOST_LINES]
        if not lines or next(drawn) >= _MOST_SWEPT:
            continue
        values = [entry.traits[name] for line in lines for entry in line]
        is_numeric = all(type(value) in (int, float) for value in values)
        levels: list[Any] = sorted(set(values)) if is_numeric else sorted(set(map(str, values)))
        labels = [_without(line[0], name) for line in lines]
        bounds = [entry for entry in comparison.entries if entry.is_bound and not any(entry in own for own in lines)][
            :1
        ]
        axes = new_axes(name, f"{title(metric)}: accuracy, %", [*labels, *(entry.label for entry in bounds)])
        handles = {entry.label: _bound(axes, entry, metric, looks) for entry in bounds}
        for line, label, style in zip(lines, labels, _styles([own[0] for own in lines], looks), strict=True):
            x = [entry.traits[name] if is_numeric else levels.index(str(entry.traits[name])) for entry in line]
            y, half = 100 * np.array([[entry.mean(metric), entry.half_width(metric)] for entry in line]).T
            order = np.argsort(x)
            handles[label] = axes.errorbar(np.sort(x), y[order], half[order], capsize=2, **style)
        if is_numeric and levels[0] > 0 and levels[-1] >= 10 * levels[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
        places = np.unique(np.linspace(0, len(levels) - 1, 8).round().astype(int))
        axes.set_xticks([levels[i] if is_numeric else i for i in places], [str(levels[i])[-14:] for i in places])
        add_legend(axes, handles)
        yield _plot(f"setting-{name}", f"Accuracy against {name}, with 95% intervals.", axes)


def costs(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    metric, strategies = (
        ranked_by(comparison),
        list(dict.fromkeys(entry.strategy for entry in shown_entries(comparison))),
    )
    kinds = {"train_seconds": ("training time", "s", 1), "memory_bytes": ("what the strategy stores", "MB", 1e6)}
    for cost, (meaning, unit, scale) in kinds.items() if len(comparison.entries) > 1 else ():
        axes, handles = new_axes(f"{meaning.capitalize()}, {unit}", f"{title(metric)}: accuracy, %", strategies), {}
        for strategy in strategies:
            own = [entry for entry in comparison.entries if entry.strategy == strategy]
            x, y, half = np.array([[e.mean(cost) / scale, e.mean(metric), e.half_width(metric)] for e in own]).T
            style = looks.of(strategy, 6)
            handles[strategy] = axes.errorbar(x, 100 * y, 100 * half, linestyle="", linewidth=1, **style)
        if cost == "memory_bytes" and max(entry.mean(cost) for entry in comparison.entries) > 10 * scale:
            axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xlim(left=-0.2)
        add_legend(axes, handles)
        yield _plot(f"cost-{cost}", f"Accuracy against {meaning}, with 95% intervals.", axes)


def before_and_after(comparison: Comparison, looks: Looks) -> Iterator[Plot]:
    """Each test set as a whole and by pairs of shape and colour, and then by type of question."""
    entries, has_after = shown_entries(comparison), comparison.family == "two phases"
    for name in comparison.test_sets if comparison.family != "stream" else ():
        prefix = f"{name}_before"
        parts = [
            own.removeprefix(prefix)
            for own, value in comparison.result["metrics"].items()
            if own.startswith(prefix) and value is not None
        ]
        splits = {
            "pairs": (
                "by whether the first phase saw a question's pairs of shape and colour",
                [p for p in parts if not p or p.endswith("pairs")],
            ),
            "types": ("by type of question", [p for p in parts if p and not p.endswith("pairs")]),
        }
        for kind, (meaning, own_parts) in splits.items():
            if own_parts:
                axes = _dots(name, own_parts, entries, looks, has_after)
                moments = " Each line runs from before the second phase to the marker, after it." * has_after
                yield _plot(f"{kind}-{name}", f"{title(name)}, {meaning}.{moments}", axes)


def _dots(name: str, parts: list[str], entries: list[Entry], looks: Looks, has_after: bool) -> Axes:
    axes, handles = new_axes("", f"{title(name)}: accuracy, %", [entry.label for entry in entries]), {}
    offsets = np.linspace(-0.4, 0.4, len(entries) + 2)[1:-1]
    for entry, offset, style in zip(entries, offsets, _styles(entries, looks), strict=True):
        x, style["linestyle"] = np.arange(len(parts)) + offset, ""
        before = [100 * entry.mean(f"{name}_before{part}") for part in parts]
        after = [100 * entry.mean(f"{name}_after{part}") for part in parts] if has_after else before
        axes.vlines(x, before, after, color=style["color"], linewidth=1.2)
        axes.plot(x, before, "_", color=style["color"], markersize=5)
        [handles[entry.label]] = axes.plot(x, after, **style)
    axes.set_xticks(range(len(parts)), [part[1:].replace("_", "\n") or "all\nquestions" for part in parts])
    axes.set_xlim(-0.5, len(parts) - 0.5)
    axes.grid(False, axis="x")
    add_legend(axes, handles)
    return axes


def forgetting(entry: Entry, number: int) -> Iterator[Plot]:
    matrices = [summary.changes for summary in entry.summaries if summary.changes is not None]
    if len(matrices) < len(entry.summaries) or len({len(own) for own in matrices}) > 1:
        return
    changes = 100 * statistics.mean(align(entry, matrices))[:, 1:]
    axes = new_axes("Training done, %", "Tested objects, in order of arrival")
    extent = (0, 100, len(changes) + 0.5, 0.5)
    image = axes.imshow(changes, "RdBu", aspect="auto", vmin=-60, vmax=60, extent=extent, interpolation="none")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="Change in accuracy, points", extend="both", fraction=0.2, pad=0.03)
    yield _plot(f"forgetting-{number}", entry.label, axes)


def confusions(entry: Entry, number: int) -> Iterator[Plot]:
    counts = pd.concat([summary.confusions for summary in entry.summaries]).groupby(level=[0, 1], observed=True).sum()
    table = counts.unstack(fill_value=0)
    labels = table.sum(axis=1).sort_values(ascending=False, kind="stable").index.tolist()
    answers = labels + [answer for answer in table.columns if answer not in labels]
    table = table.reindex(index=labels, columns=answers, fill_value=0)
    axes = new_axes("", "")
    axes.figure.set_size_inches(4.6, 4.2)  # type: ignore[union-attr]
    axes.set_position((0.23, 0.25, 0.75, 0.73))
    shares = 100 * table.div(table.sum(axis=1), axis=0)
    image = axes.imshow(
        shares, sns.color_palette("rocket_r", as_cmap=True), vmin=0, vmax=100, interpolation="none", aspect="auto"
    )
    axes.set_xticks(range(len(answers)), answers, rotation=90, fontsize=7)
    axes.set_yticks(range(len(labels)), labels, fontsize=7)
    axes.set(xlabel="Answer", ylabel="True colour, commonest first")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="Share of the row, %", fraction=0.17, pad=0.03)
    yield _plot(f"confusions-{number}", entry.label, axes)


def _styles(entries: Sequence[Entry], looks: Looks) -> Iterator[dict[str, Any]]:
    """A strategy keeps its colour, so its variants differ by dashes and by how their markers are filled."""
    for index, entry in enumerate(entries):
        earlier = sum(other.strategy == entry.strategy for other in entries[:index])
        dashes, fill = _VARIANTS[earlier % len(_VARIANTS)]
        yield looks.of(entry.strategy, 5) | {"linestyle": dashes, "fillstyle": fill, "linewidth": 1.4}


def _bound(axes: Axes, entry: Entry, metric: str, looks: Looks, earlier: int = 0) -> Any:
    dots = (0, (1, 1.5 + 2 * earlier))
    return axes.axhline(100 * entry.mean(metric), color=looks.colours[entry.strategy], linestyle=dots, linewidth=1.5)


def _without(entry: Entry, name: str) -> str:
    own = f"{name}={entry.traits[name]}"
    return entry.label.replace(f" ({own})", "").replace(f"({own}, ", "(").replace(f", {own}", "")


def _plot(name: str, caption: str, axes: Axes) -> Plot:
    figure: Any = axes.figure
    return Plot(name, caption, figure)
