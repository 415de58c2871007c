"""The sentences that open a comparison: who leads, whether that can be told from noise, and what is missing."""

from colorfast.reports.comparison import Comparison
from colorfast.reports.statistics import FEWEST_SEEDS
from colorfast.reports.table import percent
from colorfast.reports.wording import first_few, seeds_text


def verdict(comparison: Comparison) -> str:
    sentences = [_lead(comparison)]
    has_other_seeds = any(sorted(entry.finished) != comparison.seeds for entry in comparison.entries)
    if comparison.contenders and has_other_seeds:
        sentences.append(f"The ranking uses {seeds_text(comparison.seeds)}.")
        if comparison.incomplete:
            labels = first_few([entry.label for entry in comparison.incomplete])
            sentences.append(f"Rows that lack a seed of it are not ranked: {labels}.")
    failures = [
        f"{entry.label} failed on {len(entry.failed)} of {len(entry.attempts)} seeds"
        if len(entry.attempts) > 1
        else f"{entry.label} failed on its only seed"
        for entry in comparison.entries
        if entry.failed
    ]
    if failures:
        sentences.append(f"Failures: {first_few(failures, '; ')}.")
    return " ".join(sentences)


def _lead(comparison: Comparison) -> str:
    description, contenders = comparison.description, comparison.contenders
    if not comparison.summaries:
        return "Every run failed, so there is nothing to rank."
    if not comparison.seeds and any(entry.finished for entry in comparison.incomplete):
        return "The rows share no finished seed, so there is nothing to rank."
    if not contenders:
        return f"No row that may be ranked has a score on {description.headline_phrase}, so there is nothing to rank."

    leader = contenders[0]
    score = f"{percent(leader.mean(description.headline)).text}% on {description.headline_phrase}"
    if len(contenders) == 1:
        return f"{leader.label} reaches {score}. No other ranked row is here to compare it with."
    pairs = comparison.differences(description.headline)
    pairs = pairs[pairs["second"].isin([entry.label for entry in contenders])]
    if (pairs["seeds"] < FEWEST_SEEDS).any():
        return (
            f"No winner is claimed. {leader.label} has the highest mean, {score}, but a test needs at least "
            f"{FEWEST_SEEDS} seeds in common, and the ranked rows share {pairs['seeds'].min()}."
        )
    close = pairs.loc[~(pairs["distinguishable"] & (pairs["difference"] > 0)), "second"].tolist()
    if close:
        return f"{leader.label} has the highest mean, {score}, but its lead over {first_few(close)} is within noise."
    lead = percent(*pairs[["difference", "half_width"]].iloc[0]).text
    return (
        f"{leader.label} leads with {score}, {lead} points ahead of {contenders[1].label}. "
        "Its lead over every other ranked row is distinguishable from noise."
    )
