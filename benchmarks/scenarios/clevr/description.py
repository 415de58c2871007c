"""What a run on CLEVR or CoGenT says about itself, for its tables and its report."""

from collections.abc import Iterator, Mapping, Sequence

from colorfast.benchmarks.data.clevr.reader import QUESTION_TYPES
from colorfast.benchmarks.scenarios.description import check_metric_names
from colorfast.reports.description import Breakdown, Column, Description, ExampleSet, Metric, Nouns, as_title

_TEST_SETS = {
    "a": ExampleSet(
        "A",
        "CoGenT's condition A: cubes are gray, blue, brown or yellow, and cylinders are red, green, purple or cyan.",
    ),
    "b": ExampleSet("B", "CoGenT's condition B: cubes and cylinders swap their colours."),
    "clevr": ExampleSet("CLEVR", "CLEVR's questions, about scenes where any shape may have any colour."),
}
# The parts of a test set: each one's title, and the ending of its metrics' names.
_ALL = {"all questions": ""}
_TYPES = {name.replace("_", " "): f"_{name}" for name in sorted(QUESTION_TYPES) if name != "unknown"}
_PAIRS = {"seen pairs": "_seen_pairs", "novel pairs": "_novel_pairs"}
_BY_PAIRS = "by whether the first phase's images hold every pair of shape and colour that a question touches"
_DIFFERENCES = {
    "zero_shot_gap": Metric("Zero-shot gap", "A before − B before."),
    "gain": Metric("Gain on B", "B after − B before."),
    "forgetting": Metric("Forgetting", "A before − A after."),
}


def describe_clevr(
    test_sets: Sequence[str], headline_sets: Sequence[str], has_second_phase: bool, label_names: Sequence[str]
) -> Description:
    """The description that goes with `phase_metrics`.

    After a second phase, runs are ranked by the mean over `headline_sets`. Without one, they are ranked by `clevr`,
    or by the first of `headline_sets` if that is not among them.
    """
    check_metric_names(_metric_names(test_sets))
    further = "Questions from a further file. They do not count toward the ranking."
    sets = {name: _TEST_SETS.get(name) or ExampleSet(as_title(name), further) for name in test_sets}
    titles = {name: test_set.title for name, test_set in sets.items()}
    before = {
        f"{name}_before": Metric(f"{title} before", "correct / total at the end of the first phase.")
        for name, title in titles.items()
    }
    if has_second_phase:
        task = "Answer questions about rendered scenes, after a long first phase and a short second one on condition B."
        headline = "mean_after"
        names = " and ".join(titles[name] for name in headline_sets)
        phrase = f"the mean of {names}"
        compared = {headline: Metric("Mean after", f"The mean of {names} after the second phase.", list(headline_sets))}
        for name, title in titles.items():
            formula = "correct / total at the end of the second phase."
            compared[f"{name}_after"] = Metric(f"{title} after", formula, [name])
        closing = {"zero-shot gap": "zero_shot_gap", "gain on B": "gain", "forgetting on A": "forgetting"}
    else:
        task = "Answer questions about rendered scenes, after one phase of plain training."
        headline = "clevr" if "clevr" in headline_sets else headline_sets[0]
        phrase = titles[headline]
        compared = {
            name: Metric(titles[name], "correct / total for the final model.", [name])
            for name in dict.fromkeys([headline, *test_sets])
        }
        closing = {"zero-shot gap": "zero_shot_gap"}

    return Description(
        task=task,
        nouns=Nouns(example="question", label="answer", group="question type", input="image"),
        label_names=list(label_names),
        test_sets=sets,
        baselines={"question only": "Softmax regression on a question's words and word pairs."},
        metrics=compared | before | _DIFFERENCES,
        headline=headline,
        headline_phrase=phrase,
        compared=list(compared),
        summary=["forgetting"] if has_second_phase else [],
        details=[*before, "zero_shot_gap", "gain"],
        columns=list(_columns(titles, has_second_phase)),
        closing_lines={"In points": closing},
        breakdowns=list(_breakdowns(titles, has_second_phase)),
        shows_confusions=False,
    )


def _metric_names(test_sets: Sequence[str]) -> Iterator[str]:
    yield from (*_DIFFERENCES, "bwt", "mean_after")
    for name in test_sets:
        yield from (name, f"{name}_balanced")
        for moment in ("before", "after"):
            yield from _metrics(name, moment, _ALL | _TYPES | _PAIRS).values()


def _columns(titles: Mapping[str, str], has_second_phase: bool) -> Iterator[Column]:
    rows = _ALL | {f"  {part}": ending for part, ending in (_TYPES | _PAIRS).items()}
    for name, title in titles.items():
        if has_second_phase:
            yield Column(f"{title} before", name, _metrics(name, "before", rows))
            yield Column(f"{title} after", name, _metrics(name, "after", rows))
        else:
            yield Column(title, name, _metrics(name, "before", rows))


def _breakdowns(titles: Mapping[str, str], has_second_phase: bool) -> Iterator[Breakdown]:
    for name, title in titles.items():
        for kind, caption, parts in (("pairs", _BY_PAIRS, _ALL | _PAIRS), ("types", "by type of question", _TYPES)):
            after = _metrics(name, "after", parts) if has_second_phase else {}
            yield Breakdown(f"{kind}-{name}", name, f"{title}, {caption}.", _metrics(name, "before", parts), after)


def _metrics(test_set: str, moment: str, parts: Mapping[str, str]) -> dict[str, str]:
    return {title: f"{test_set}_{moment}{ending}" for title, ending in parts.items()}
