"""What a run on objects and their attributes says about itself, for its tables and its report."""

from collections.abc import Sequence

from msgspec.structs import replace

from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.reports.description import Description, Nouns, as_title, plural


def baseline_names(nouns: Nouns) -> tuple[str, str]:
    return f"commonest {nouns.label}", f"commonest {nouns.label} per {nouns.group}"


def describe_pairs(task: str, nouns: Nouns, test_sets: Sequence[str], label_names: Sequence[str]) -> Description:
    examples, label, group = as_title(plural(nouns.example)), nouns.label, nouns.group
    meanings = {
        "seen": f"{examples} whose pair of {group} and {label} occurs in training.",
        "novel_combination": f"{examples} whose {group} and {label} each occur in training, but never together.",
        "novel_object": f"{examples} of {plural(group)} that never occur in training, in {plural(label)} that do.",
    }
    overall, per_object = baseline_names(nouns)
    description = describe_stream(
        task=task,
        test_sets={name: meanings.get(name, "A further test set.") for name in test_sets},
        label_names=label_names,
        example_noun=nouns.example,
        label_noun=label,
        group_noun=group,
        baselines={
            overall: f"Always answers the commonest {label} in training.",
            per_object: f"Gets the {group}'s name, and answers that {group}'s commonest {label} in training.",
        },
        titles={"novel_combination": "Novel combinations", "novel_object": f"Novel {plural(group)}"},
    )
    phrase = "seen combinations" if description.headline == "seen" else description.headline_phrase
    return replace(description, nouns=nouns, headline_phrase=phrase)
