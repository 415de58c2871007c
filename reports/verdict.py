"""The sentences that open a comparison. They claim a lead only where a test shows one."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from colorfast.reports.comparison import Comparison
from colorfast.reports.costs import BYTES, FLOPS
from colorfast.reports.differences import Differences, Reading
from colorfast.reports.entry import Entry
from colorfast.reports.labels import varying
from colorfast.reports.statistics import FEWEST_SEEDS, ROUNDING_ERROR
from colorfast.reports.table import percent
from colorfast.reports.wording import counted, first_few, listed, seeds_text

MOST_METRICS = 4  # that the verdict speaks of
_NOTABLY_MORE = 1.1  # times
_NEGLIGIBLE = 10_000  # bytes or FLOPs
_FEW_SEEDS = 5  # with fewer, the reader is told how little a test can show


def verdict(comparison: Comparison, differences: Differences) -> list[str]:
    """The main finding, and then the others."""
    description = comparison.description
    if not comparison.contenders:
        return [_nothing_to_rank(comparison), *_missing_seeds(comparison)]
    further = [metric for metric in comparison.compared if metric != description.headline][: MOST_METRICS - 1]
    return [
        _standings(comparison, differences, description.headline, description.headline_phrase),
        *_spending(comparison),
        *_chosen_settings(comparison),
        *_further_metrics(comparison, differences, further),
        *_blind_baselines(comparison, further),
        *_upper_bound(comparison),
        *_missing_seeds(comparison),
        *_few_seeds(comparison),
    ]


def _nothing_to_rank(comparison: Comparison) -> str:
    description = comparison.description
    if not comparison.summaries:
        return "Every run failed, so there is nothing to rank."
    if not comparison.seeds and any(entry.finished for entry in comparison.incomplete):
        return "The rows share no finished seed, so there is nothing to rank."
    if len(comparison.entries) == 1 and (entry := comparison.entries[0]).unranked:
        score = percent(entry.mean(description.headline)).text
        return f"{entry.label} reaches {score}% on {description.headline_phrase}. It is not ranked: {entry.unranked}."
    return f"No row that may be ranked has a score on {description.headline_phrase}, so there is nothing to rank."


def _ranked_on(comparison: Comparison, metric: str) -> list[Entry]:
    entries = [entry for entry in comparison.contenders if np.isfinite(entry.mean(metric))]
    return sorted(entries, key=lambda entry: -entry.mean(metric))


def _standings(comparison: Comparison, differences: Differences, metric: str, phrase: str) -> str:
    best, *others = _ranked_on(comparison, metric)
    shown = percent(best.mean(metric)).text
    score = f"{shown}% on {phrase}"
    if not others:
        return f"{best.label} reaches {score}."

    readings = {other: differences.between(best, other, metric).reading for other in others}
    close = [other for other in others if readings[other] is not Reading.HIGHER]
    if not close:
        lead = differences.between(best, others[0], metric)
        return (
            f"{best.label} leads with {score}, {percent(lead.difference, lead.half_width).text} points ahead of "
            f"{others[0].label}. Its lead over every other ranked row is clear."
        )
    if tied := [other.label for other in close if percent(other.mean(metric)).text == shown]:
        return f"{listed([best.label, *tied])} tie at {shown}% on {phrase}."
    if len(comparison.seeds) < FEWEST_SEEDS:
        return _untested(comparison, best, score, metric)

    start = f"{best.label} has the highest mean, {score}"
    names = listed([other.label for other in close])
    if all(readings[other] is Reading.CONSTANT for other in close):
        return f"{start}. Its lead over {names} is the same on every seed, so it cannot be tested."
    beaten = [other.label for other in others if other not in close]
    if not beaten:
        return f"{start}, but no clear lead over {'any other ranked row' if len(close) > 2 else names}."
    if len(beaten) < len(close):
        return f"{start}, but a clear lead only over {listed(beaten)}."
    return f"{start}, but no clear lead over {names}. Its lead over the rest is clear."


def _untested(comparison: Comparison, best: Entry, score: str, metric: str) -> str:
    seeds = len(comparison.seeds)
    sentence = f"{best.label} has the highest {'mean' if seeds > 1 else 'score'}, {score}."
    if metric != comparison.description.headline:
        return sentence
    return (
        f"{sentence} No winner is claimed: a test needs at least {FEWEST_SEEDS} seeds, and the ranked rows share "
        f"{counted(seeds, 'seed')}."
    )


def _further_metrics(comparison: Comparison, differences: Differences, metrics: list[str]) -> Iterator[str]:
    for metric in metrics:
        if _ranked_on(comparison, metric):
            yield _standings(comparison, differences, metric, f"“{comparison.description.metrics[metric].title}”")


def _spending(comparison: Comparison) -> Iterator[str]:
    """The first row, against the best one that did with less."""
    first, *others = comparison.contenders
    for cost, verb in ((BYTES, "kept more"), (FLOPS, "computed more")):
        spent = first.mean(cost.key)
        frugal = [entry for entry in others if spent > _NOTABLY_MORE * entry.mean(cost.key) + _NEGLIGIBLE]
        if frugal:
            amounts = f"{cost.cell(first).text} against {cost.cell(frugal[0]).text} {cost.unit}"
            further = f", and more than {counted(len(frugal) - 1, 'other row')}" if frugal[1:] else ""
            yield f"{first.label} {verb} than {frugal[0].label} ({amounts}){further}."
    if others and (budget := comparison.shared_settings.get("budget_mb")):
        yield f"Every row was allowed to keep {budget:g} MB."


def _chosen_settings(comparison: Comparison) -> Iterator[str]:
    if comparison.header["evaluated_on"] != "test":
        yield "These scores are on validation data. Use them to choose settings, not as final results."
        return
    rows_of = defaultdict(list)
    for entry in comparison.contenders:
        rows_of[entry.strategy].append(entry.settings)
    names = dict.fromkeys(name for settings in rows_of.values() for name in varying(settings))
    if names:
        yield (
            f"Several values of {listed(list(names))} were tried on the test data, so the best of them may look "
            "better than it is. Choose settings on validation data, with the command “colorfast tune”."
        )


def _blind_baselines(comparison: Comparison, further: list[str]) -> Iterator[str]:
    """On the headline, every ranked row is held against them. On further metrics, the first row is."""
    description, contenders = comparison.description, comparison.contenders
    for metric in [description.headline, *further]:
        if not (blind := comparison.best_blind(metric)):
            continue
        name, score = blind
        rows = contenders if metric == description.headline else contenders[:1]
        not_above = [entry.label for entry in rows if entry.mean(metric) <= score + ROUNDING_ERROR]
        baseline = (
            f"the blind baseline “{name}”, which gets {percent(score).text}% on "
            f"“{description.metrics[metric].title}” and sees no {description.nouns.input}"
        )
        if len(not_above) == len(contenders) > 1:
            yield f"No ranked row scores above {baseline}."
            return  # more of the same would add nothing
        elif not_above:
            yield f"{listed(not_above)} {'does' if len(not_above) == 1 else 'do'} not score above {baseline}."
        elif metric == description.headline:
            yield f"{'Every ranked row' if len(rows) > 1 else rows[0].label} scores above {baseline}."


def _upper_bound(comparison: Comparison) -> Iterator[str]:
    metric, first = comparison.description.headline, comparison.contenders[0]
    bound = next((entry for entry in comparison.entries if entry.is_bound), None)
    if bound is None:
        return
    score = f"{percent(bound.mean(metric)).text}%"
    if first.mean(metric) > bound.mean(metric) + ROUNDING_ERROR:
        yield (
            f"{first.label} scores above the “upper bound” {bound.label}, which gets {score}. That row trains on all "
            "the data at once. It is a reference, not a true limit."
        )
    else:
        yield f"The upper bound {bound.label}, which trains on all the data at once, gets {score}."


def _missing_seeds(comparison: Comparison) -> Iterator[str]:
    has_other_seeds = any(sorted(entry.finished) != comparison.seeds for entry in comparison.entries)
    if comparison.contenders and has_other_seeds:
        sentence = f"The ranking uses {seeds_text(comparison.seeds)}."
        if comparison.incomplete:
            labels = listed([entry.label for entry in comparison.incomplete])
            sentence += f" Rows that lack a seed of it are not ranked: {labels}."
        yield sentence
    failures = [
        f"{entry.label} failed on {len(entry.failed)} of {len(entry.attempts)} seeds"
        if len(entry.attempts) > 1
        else f"{entry.label} failed on its only seed"
        for entry in comparison.entries
        if entry.failed
    ]
    if failures:
        yield f"Failures: {first_few(failures, '; ')}."


def _few_seeds(comparison: Comparison) -> Iterator[str]:
    seeds = len(comparison.seeds)
    if len(comparison.contenders) == 1:
        if seeds == 1:
            yield "This is one run. Another seed may give quite different scores."
    elif FEWEST_SEEDS <= seeds < _FEW_SEEDS:
        yield (
            f"With only {seeds} seeds, a test can miss even a large difference. Rows with no clear difference may "
            "still differ. Run more seeds to find out."
        )
