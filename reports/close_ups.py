"""One row in detail: what it forgot and what it confuses, by name, and the examples that its runs kept."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from colorfast.reports import statistics
from colorfast.reports.chart import Heatmap
from colorfast.reports.comparison import Comparison
from colorfast.reports.description import Nouns, as_title, plural
from colorfast.reports.entry import Entry
from colorfast.reports.record import Exhibit
from colorfast.reports.summary import GroupHistory, Summary
from colorfast.reports.table import Cell, Row, Table, number, percent
from colorfast.reports.wording import file_part, unique

MOST_LABELS = 25  # in a confusion matrix
MOST_GROUPS = 30  # in a heatmap of forgetting
_MOST_POINTS = 20  # in the same
_NO_ANSWER = "(no answer)"


class Allowance(NamedTuple):
    """How much one row may show, so that a report of any number of rows stays quick and small."""

    seeds: int  # with a heatmap of forgetting
    confusions: int
    exhibit_bytes: int

    @classmethod
    def among(cls, rows: int) -> Allowance:
        return cls(max(1, 60 // rows), min(2000, 6000 // rows), 2_500_000 // rows)


@dataclass
class CloseUp:
    entry: Entry
    title: str
    forgetting: Table | None
    forgetting_maps: dict[int, Heatmap]  # by seed
    confusions: Table | None
    confusion_map: Heatmap | None
    exhibits: list[tuple[int, Exhibit]]  # each with its run's seed


def close_up(comparison: Comparison, entry: Entry, allowance: Allowance) -> CloseUp:
    nouns, title = comparison.description.nouns, comparison.full_label(entry)
    exhibits = list(_exhibits(entry, allowance.exhibit_bytes))
    pictured = [exhibit for _, exhibit in exhibits if exhibit.picture]
    view = CloseUp(entry, title, None, {}, None, None, exhibits)
    if any(summary.history for summary in entry.scored):
        view.forgetting = forgetting_table(entry, nouns, pictured)
        for summary in entry.scored[: allowance.seeds]:
            if summary.history:
                view.forgetting_maps[summary.seed] = _forgetting_map(entry, title, summary, summary.history, nouns)
    if comparison.description.shows_confusions:
        answers: Counter[tuple[str, str]] = Counter()
        for summary in entry.scored:
            answers.update(summary.answers)
        view.confusions = _confusion_table(entry, answers, nouns, pictured, allowance.confusions)
        view.confusion_map = _confusion_map(entry, title, answers, nouns) if answers else None
    return view


def forgetting_table(entry: Entry, nouns: Nouns, pictured: Sequence[Exhibit] = ()) -> Table:
    """Groups are matched over seeds by name, since each seed may teach them in another order."""
    histories = [summary.history for summary in entry.scored if summary.history]
    names = sorted({name for history in histories for name in history.names})
    place = {name: index for index, name in enumerate(names)}
    values = np.full((len(histories), 5, len(names)), np.nan)
    for of_seed, history in zip(values, histories, strict=True):
        best, final = _best(history), history.along[:, -1]
        columns = np.array([best - final, history.learned, best, final, history.examples])
        of_seed[:, [place[name] for name in history.names]] = np.where(history.could_forget, columns, np.nan)
    seeds = np.isfinite(values[:, 0]).sum(axis=0)
    half_widths = statistics.half_width(values[:, 0])
    forgotten, learned, best, final, examples = statistics.mean(values)
    lost = statistics.mean(values[:, 0] * values[:, -1])

    pictures = {exhibit.group: exhibit.picture for exhibit in reversed(pictured)}
    headings = [as_title(nouns.group), f"{as_title(plural(nouns.example))} lost", "Out of", "Forgotten, points"]
    headings += ["Just learned, %", "Best, %", "End, %", "Seeds"]
    table = Table(_name("forgetting", entry), headings, caption=f"What {entry.title} forgot.")
    table.hidden = {headings.index("Just learned, %")}
    if len(entry.scored) == 1:
        table.hidden.add(len(headings) - 1)
    lost_digits = ".0f" if len(entry.scored) == 1 else ".1f"
    # Not by points, where one wrong answer on a group with one example would come first.
    for index in np.argsort(-lost, kind="stable"):
        if seeds[index]:
            cells = [Cell(names[index], picture=pictures.get(names[index]))]
            cells += [number(lost[index], digits=lost_digits), number(examples[index])]
            cells.append(percent(forgotten[index], half_widths[index]))
            cells += [percent(scores[index]) for scores in (learned, best, final)]
            table.rows.append(Row([*cells, number(seeds[index])]))
    return table


def _best(history: GroupHistory) -> np.ndarray:
    """Each group's highest accuracy since it was learned."""
    return np.fmax(history.learned, np.fmax.reduce(history.along, axis=1))


def _forgetting_map(entry: Entry, title: str, summary: Summary, history: GroupHistory, nouns: Nouns) -> Heatmap:
    lost = (_best(history) - history.along[:, -1]) * history.examples
    groups = np.sort(np.argsort(-lost, kind="stable")[:MOST_GROUPS])
    points = np.unique(np.linspace(1, len(summary.progress) - 1, _MOST_POINTS).round().astype(int))
    best_so_far = np.fmax(history.learned[:, None], np.fmax.accumulate(history.along, axis=1))
    y_title = f"{as_title(plural(nouns.group))}, in order of arrival"
    if len(groups) < len(history.names):
        y_title = f"The {len(groups)} most forgotten, in order of arrival"
    return Heatmap(
        name=f"{_name('forgetting', entry)}-seed-{summary.seed}",
        title=f"{title}, seed {summary.seed}",
        x_title="Training done, %",
        y_title=y_title,
        columns=unique(f"{100 * progress:.0f}" for progress in summary.progress[points]),
        rows=[history.names[group] for group in groups],
        values=100 * (best_so_far - history.along)[np.ix_(groups, points)],
        legend="Forgotten, points",
        is_forgetting=True,
    )


def _confusion_table(
    entry: Entry, answers: Counter[tuple[str, str]], nouns: Nouns, pictured: Sequence[Exhibit], most: int
) -> Table:
    sizes = _label_sizes(answers)
    mistakes = sorted((pair for pair in answers if pair[0] != pair[1]), key=lambda pair: (-answers[pair], pair))
    pictures = {(exhibit.label, exhibit.predicted): exhibit.picture for exhibit in reversed(pictured)}
    table = Table(_name("confusions", entry), [f"True {nouns.label}", "Answer", "Times", "Out of", "Share, %"])
    table.caption = f"The mistakes of {entry.title}, on all test sets"
    table.caption += f", added up over {len(entry.scored)} seeds." if len(entry.scored) > 1 else "."
    if len(mistakes) > most:
        table.caption += f" These are the {most:,} commonest of {len(mistakes):,}. Each run's predictions.csv has all."
    for label, answer in mistakes[:most]:
        times = answers[label, answer]
        names = [Cell(label, picture=pictures.get((label, answer))), Cell(answer or _NO_ANSWER)]
        table.rows.append(Row([*names, number(times), number(sizes[label]), percent(times / sizes[label])]))
    return table


def _confusion_map(entry: Entry, title: str, answers: Counter[tuple[str, str]], nouns: Nouns) -> Heatmap:
    """The commonest labels come first. If there are too many, those with the most mistakes are kept."""
    sizes = _label_sizes(answers)
    kept = set(sorted(sizes, key=lambda label: (answers[label, label] - sizes[label], label))[:MOST_LABELS])
    labels = sorted(kept, key=lambda label: (-sizes[label], label))
    further: Counter[str] = Counter()
    for (label, answer), times in answers.items():
        if label in kept and answer not in kept:
            further[answer] += times
    columns = [*labels, *(answer for answer, _ in further.most_common(5))]

    counts = np.array([[answers[label, answer] for answer in columns] for label in labels], float)
    totals = np.array([sizes[label] for label in labels])
    headings = [answer or _NO_ANSWER for answer in columns]
    if (others := totals - counts.sum(axis=1)).any():
        counts = np.column_stack([counts, others])
        headings.append("(others)")
    y_title = f"True {nouns.label}"
    if len(labels) < len(sizes):
        y_title += f": the {len(labels)} with the most mistakes"
    return Heatmap(
        name=_name("confusion-matrix", entry),
        title=title,
        x_title="Answer",
        y_title=y_title,
        columns=unique(headings),
        rows=labels,
        values=100 * counts / totals[:, None],
        legend="Share of the row, %",
        counts=counts,
    )


def _label_sizes(answers: Counter[tuple[str, str]]) -> dict[str, int]:
    sizes: dict[str, int] = defaultdict(int)
    for (label, _), times in answers.items():
        sizes[label] += times
    return sizes


def _exhibits(entry: Entry, most_bytes: int) -> Iterator[tuple[int, Exhibit]]:
    """The first seed's attention, or every seed's mistakes. The test sets take turns, in case not all fit."""
    has_attention = any(exhibit.on_words for exhibit in entry.scored[0].run.exhibits)
    queues = defaultdict(list)
    for summary in entry.scored[:1] if has_attention else entry.scored:
        for exhibit in summary.run.exhibits:
            if has_attention or exhibit.label != exhibit.predicted:
                queues[exhibit.test_set].append((summary.seed, exhibit))
    taken = set()
    for seed, exhibit in filter(None, chain.from_iterable(zip_longest(*queues.values()))):
        if most_bytes <= 0:
            return
        if (exhibit.example, exhibit.predicted) not in taken:
            taken.add((exhibit.example, exhibit.predicted))
            most_bytes -= len(exhibit.picture or b"") + 500 * (1 + len(exhibit.on_words))  # with its markup
            yield seed, exhibit


def _name(kind: str, entry: Entry) -> str:
    return f"{kind}-{file_part(entry.label)}"
