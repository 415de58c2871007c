"""What a run on any stream says about itself, for its tables and its report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from colorfast.benchmarks.scenarios.metrics import COMBINATIONS
from colorfast.errors import UserError
from colorfast.reports.description import Column, Description, ExampleSet, Metric, Nouns, as_title, plural

# A test set's name is also a key of the record's `metrics` and `sizes`, and `results` lists costs among the metrics.
_RESERVED_NAMES = (
    "train", "experiences", "first_phase",
    "train_examples", "train_seconds", "eval_examples", "eval_seconds", "memory_bytes", "peak_ram_bytes",
    "train_flops", "stored_examples",
)  # fmt: skip
_ALONG_THE_STREAM = ("anytime", "forgetting", "bwt", "fwt")
_FURTHER = ("anytime", "worst_case", "stability_gap", "bwt", "fwt")
_OF_PAIRS = {
    "harmonic_mean": Metric(
        "Harmonic mean",
        "2 S N / (S + N), for the accuracies S on seen and N on novel combinations. It is high only if both are.",
        harmonic_mean_of=list(COMBINATIONS),
    ),
    "calibrated_area": Metric(
        "Calibrated area",
        "The area under S against N, as a bias is added to the labels that each example's group never had in "
        "training. It does not depend on how much the model leans toward seen combinations.",
    ),
}


def describe_stream(
    *,
    task: str,
    test_sets: Mapping[str, str],
    label_names: Sequence[str],
    example_noun: str = "example",
    label_noun: str = "label",
    group_noun: str = "group",
    baselines: Mapping[str, str] | None = None,
    titles: Mapping[str, str] | None = None,
) -> Description:
    """The description that goes with `stream_metrics`. Runs are ranked by the first test set.

    `test_sets` and `baselines` map names to meanings. `titles` holds the test sets' titles, if their names will not do.
    """
    if not test_sets:
        raise UserError("The scenario has no test set, so nothing could be measured. Give it at least one.")
    check_metric_names([*test_sets, *(f"{name}_balanced" for name in test_sets), *_stream_formulas("", ""), *_OF_PAIRS])
    nouns = Nouns(example=example_noun, label=label_noun, group=group_noun, input=example_noun)
    titles = {name: as_title(name) for name in test_sets} | dict(titles or {})
    first = next(iter(test_sets))

    metrics = {
        name: Metric(titles[name], "correct / total on that test set, for the final model.", accuracy_on=[name])
        for name in test_sets
    }
    metrics[f"{first}_balanced"] = Metric(
        f"{titles[first]}, balanced", f"The mean over {plural(label_noun)} of correct / total."
    )
    has_pairs = test_sets.keys() >= set(COMBINATIONS)
    closing_lines = {f"Along the stream, on {first}, %": {name: name for name in _ALONG_THE_STREAM}}
    if has_pairs:
        metrics |= _OF_PAIRS
        closing_lines = {"Seen and novel, %": {name.replace("_", " "): name for name in _OF_PAIRS}} | closing_lines
    return Description(
        task=task,
        nouns=nouns,
        label_names=[str(name) for name in label_names],
        test_sets={name: ExampleSet(titles[name], meaning) for name, meaning in test_sets.items()},
        baselines=dict(baselines or {}),
        metrics=metrics | _stream_formulas(titles[first], group_noun),
        headline=first,
        headline_phrase=f"the set “{titles[first]}”",
        compared=[*test_sets, *(["harmonic_mean"] if has_pairs else [])],
        summary=["forgetting"],
        details=[f"{first}_balanced", *(["calibrated_area"] if has_pairs else []), *_FURTHER],
        columns=[
            Column(
                name.replace("_", " "),
                name,
                {f"all {plural(example_noun)}": name, "  class-balanced": f"{name}_balanced"},
            )
            for name in test_sets
        ],
        closing_lines=closing_lines,
    )


def check_metric_names(names: Iterable[str]) -> None:
    """Refuse test sets whose names would make one of a run's numbers overwrite another."""
    uses = Counter([*names, *_RESERVED_NAMES])
    repeated = [name for name, count in uses.items() if count > 1]
    if repeated:
        raise UserError(
            f"A test set cannot be named {repeated[0]!r}: runs use that name for another number. Rename it."
        )


def _stream_formulas(test_set: str, group: str) -> dict[str, Metric]:
    groups = plural(group)
    return {
        "anytime": Metric(
            "Anytime",
            f"The mean over evaluation points of the accuracy in “{test_set}” on the {groups} that have begun "
            "to arrive.",
        ),
        "forgetting": Metric(
            "Forgetting",
            f"The mean of (max over t ≥ t(j) of a(j, t)) − a(j, end), over the {groups} j that are learned before the "
            f"end. a(j, t) is the accuracy in “{test_set}” on {group} j at point t, and t(j) is the end of the first "
            "experience that teaches j. More evaluation points bias it upward.",
        ),
        "worst_case": Metric(
            "Worst case",
            f"The mean over {groups} j of the lowest a(j, t) at any test with t ≥ t(j). More tests lower it.",
        ),
        "stability_gap": Metric(
            "Stability gap",
            f"The mean, over switches to a new experience, of the deepest fall in accuracy on the earlier {groups} "
            "during its first steps. It is measured only if the setting switch_steps is above 0.",
        ),
        "bwt": Metric("BWT", f"Backward transfer: the mean of a(j, end) − a(j, t(j)), over the same {groups}."),
        "fwt": Metric(
            "FWT",
            f"Forward transfer: the mean of a(j, s(j)) − a(j, 0), over the {groups} j that the first experience does "
            "not teach. s(j) is the start of the first experience that teaches j.",
        ),
    }
