"""What the words in a report mean. It explains only those that the report uses."""

from collections import defaultdict
from typing import Any

from colorfast.reports.comparison import Comparison
from colorfast.reports.costs import COSTS
from colorfast.reports.description import Description
from colorfast.reports.differences import Differences
from colorfast.reports.statistics import FEWEST_SEEDS

type Terms = list[tuple[str, str]]

_PRIVILEGES = {
    "stored examples": "Keeps some earlier examples, and can train on them again.",
    "boundaries": "Is told when one experience ends and the next begins.",
    "several passes": "Trains on the same data more than once.",
    "several steps on a batch": "Updates the model more than once for each batch.",
    "whole stream": "Gets all the training data at once, so it does not learn continually.",
    "whole experience at once": "Reads examples of the current experience before their turn.",
    "second look at each experience": "Reads an experience again after training on it.",
    "future examples": "Reads examples of experiences that have not begun.",
    "changed stream": "Changes the order or the content of the stream.",
    "task identity": "Is told which task each example belongs to, also in tests.",
    "object identity": "Is told which object each example shows, also in tests.",
    "object identity in training": "Is told which object each training example shows.",
    "condition identity": "Is told which condition each example comes from, also in tests.",
    "conditions": "Is told which condition each example comes from, also in tests.",
    "oracle features": "Uses features from a network that was first trained on the whole stream.",
}
# The metrics of any stream: whether higher (1) or lower (-1) is better, and a sentence to read before the formula.
_STREAM_METRICS = {
    "forgetting": (-1, "How many points of accuracy were lost on what was learned earlier."),
    "anytime": (1, "How accurate the model was during training, not only at the end."),
    "worst_case": (1, "How low the accuracy on learned things ever fell."),
    "stability_gap": (-1, "How far the accuracy on earlier things dips when a new experience begins."),
    "calibrated_area": (1, "How well familiar and new combinations can be had together."),
    "bwt": (1, "How later training changed the accuracy on earlier things. Below zero, they got worse."),
    "fwt": (1, "How much earlier training helped on things that were not yet taught."),
}
_DIRECTIONS = {1: " Higher is better.", -1: " Lower is better.", 0: ""}


def direction(description: Description, metric: str) -> int:
    """1 if higher is better, -1 if lower is, and 0 if that is not known."""
    if metric in description.compared or metric.removesuffix("_balanced") in description.test_sets:
        return 1
    return _STREAM_METRICS[metric][0] if metric in _STREAM_METRICS else 0


def names(comparison: Comparison) -> dict[str, Terms]:
    """The terms of the ranking's rows, under their headings."""
    headers = [summary.header for summary in comparison.summaries]
    named_settings = {name for entry in comparison.entries for kind, name in entry.label_parts if kind == "setting"}
    settings = [(name, meaning) for name, meaning in _meanings(headers, "settings") if name in named_settings]
    privileges = dict.fromkeys(name for entry in comparison.entries for name in entry.privileges)
    unknown = "The strategy or the scenario declares this itself."
    baselines = comparison.description.baselines
    strategies = _meanings(headers, "strategies")
    if any("reservoir" in meaning for _, meaning in strategies):
        strategies.append(("The reservoir", "A strategy's stored examples: a random sample of the stream so far."))
    groups = {
        "Strategies": strategies,
        "Settings in a row's name": settings,
        "Privileges: help that a strategy gets": [(name, _PRIVILEGES.get(name, unknown)) for name in privileges],
        f"Blind baselines: guesses without the {comparison.description.nouns.input}": list(baselines.items()),
        "Columns": _columns(comparison),
    }
    return {heading: terms for heading, terms in groups.items() if terms}


def formulas(comparison: Comparison, differences: Differences) -> Terms:
    """Metrics with the same formula share an item."""
    description = comparison.description
    shown = {*comparison.compared, *description.summary, *description.details}
    titles_of = defaultdict(list)
    for name, metric in description.metrics.items():
        if name in shown:
            sentence = f"{_STREAM_METRICS[name][1]} " if name in _STREAM_METRICS else ""
            titles_of[sentence + metric.formula + _DIRECTIONS[direction(description, name)]].append(metric.title)
    terms = [("; ".join(titles), formula) for formula, titles in titles_of.items()]
    if comparison.has_several_seeds:
        interval = "It covers the differences between seeds"
        if titles := [description.metrics[name].title for name in comparison.resampled if name in shown]:
            interval += (
                f". For the final scores on {', '.join(titles)}, it also covers the chance in which photographs are "
                "in the test set, by leaving out one at a time. Elsewhere it leaves that out."
            )
        else:
            interval += ", and not the chance in which examples are in the test set."
        terms.append(("± (95% interval)", interval))
    if differences.has_tests:
        test = (
            f"A two-sided t-test on two rows' differences, seed by seed, with the same two sources of noise as "
            f"the intervals. It needs {FEWEST_SEEDS} seeds. Among many pairs, "
            "some look different by chance, so Holm's method corrects p for the number of pairs, for each "
            "metric. A difference is clear if the corrected p is under 0.05."
        )
        terms.append(("p, corrected", test))
    return terms


def _meanings(headers: list[dict[str, Any]], kind: str) -> Terms:
    """A name has two items if two rows describe it differently."""
    items = (item for header in headers for item in header.get("meanings", {}).get(kind, {}).items())
    return [(name, meaning) for name, meaning in dict.fromkeys(items) if meaning]


def _columns(comparison: Comparison) -> Terms:
    description = comparison.description
    terms = []
    for name in comparison.compared + description.summary:
        metric = description.metrics[name]
        if metric.accuracy_on != [name]:  # a test set is explained where it is introduced
            meaning = _STREAM_METRICS[name][1] if name in _STREAM_METRICS else metric.formula
            terms.append((metric.title, meaning + _DIRECTIONS[direction(description, name)]))
    terms.append(("Seeds", "The number of runs. Each seed repeats the run with other random numbers."))
    return [*terms, *((cost.title, cost.meaning) for cost in COSTS)]
