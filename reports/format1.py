"""Opening the run folders of releases 0.1 and 0.2, whose results do not describe themselves.

This is the only module of `reports` that knows a scenario. It holds what those releases took for granted, so it does
not follow later changes to the scenarios.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np

from colorfast.reports.description import Breakdown, Column, Description, ExampleSet, Metric, Nouns

# Some stored runs lack these settings, and were made with these values.
IMPLIED_SETTINGS = {"bfloat16": False, "torch_compile": False}

_COLOURS = [
    "white", "black", "green", "blue", "brown", "red", "gray", "yellow", "orange", "silver", "pink", "tan", "purple",
    "blond", "gold", "beige", "light brown", "light blue", "dark brown", "cream colored", "maroon", "dark blue",
    "khaki", "teal", "brunette",
]  # fmt: skip
_ANSWERS = [
    *map(str, range(11)), "yes", "no", "small", "large", "gray", "red", "blue", "green", "brown", "purple", "cyan",
    "yellow", "rubber", "metal", "cube", "sphere", "cylinder",
]  # fmt: skip
_GQA_SETS = {
    "seen": ExampleSet("Seen", "Crops whose pair of object and colour occurs in training."),
    "novel_combination": ExampleSet(
        "Novel combinations", "Crops whose object and colour each occur in training, but never together."
    ),
    "novel_object": ExampleSet("Novel objects", "Crops of objects that never occur in training, in colours that do."),
}
_CLEVR_SETS = {
    "a": ExampleSet(
        "A",
        "CoGenT's condition A: cubes are gray, blue, brown or yellow, and cylinders are red, green, purple or cyan.",
    ),
    "b": ExampleSet("B", "CoGenT's condition B: cubes and cylinders swap their colours."),
    "clevr": ExampleSet("CLEVR", "CLEVR's questions, about scenes where any shape may have any colour."),
}
_QUESTION_TYPES = ("compare_attribute", "compare_integer", "count", "exist", "query_attribute")
_STRATEGIES = {
    "naive": "Train on each batch as it comes, with nothing against forgetting.",
    "finetune": "Start each experience with a fresh optimiser, and pass over it several times.",
    "er": "Experience replay: add a batch of stored examples to every new batch.",
    "agem": "Averaged GEM: avoid steps that would raise the loss on stored examples.",
    "offline": "Several passes over all the data, shuffled: the upper bound.",
    "hypernet": "Generate the classifier's last layers from the object, and keep earlier objects' layers in place.",
    "derpp": "Dark experience replay: replay labels, and the logits that each example had when it was stored.",
    "mir": "Maximally interfered retrieval: replay what the coming step would hurt most.",
    "gss": "Gradient-based sample selection: replay stored examples whose gradients point different ways.",
    "balanced": "Replay from a memory that gives every class an equal share.",
    "ema": "Test a moving average of the weights.",
    "slda": "Streaming linear discriminant analysis, over the frozen network.",
    "ewc": "Online elastic weight consolidation: hold the weights that mattered to earlier experiences.",
    "lwf": "Learning without forgetting: on new inputs, stay close to what the model said before.",
    "palette": "er+ema, advised by a classifier of colour histograms that cannot forget.",
}
_HARMONIC_MEAN = Metric(
    "Harmonic mean",
    "2 S N / (S + N), for the accuracies S on seen and N on novel combinations.",
    harmonic_mean_of=["seen", "novel_combination"],
)
_PAIRS = ("seen_pairs", "novel_pairs")


def upgrade(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result of format 1 with the keys of format 2 added. Its own keys all stay, `format` among them."""
    metrics, test_sets = dict(result["metrics"]), result["test_sets"]
    has_first_phase = bool(result["first_phase"])
    has_stream = result["sizes"]["experiences"] > 0
    if has_first_phase:
        after = [score for name in test_sets if (score := metrics[f"{name}_after"]) is not None]
        metrics["mean_after"] = sum(after) / len(after) if after else None
    else:
        metrics["harmonic_mean"] = _harmonic_mean(metrics)
    return {
        **result,
        "metrics": metrics,
        "description": json.loads(_description_json(tuple(test_sets), has_first_phase, has_stream)),
        "identity": _identity(result),
        "meanings": {"strategies": _strategy_meanings(result), "settings": {}},
        "task_fingerprint": None,
        "precision": "not recorded",
        "unranked": "upper bound" if "whole stream" in result["privileges"] else None,
        "ineffective": [],
        "notes": [],
    }


def _harmonic_mean(metrics: Mapping[str, Any]) -> float | None:
    accuracies = [metrics[name] for name in _HARMONIC_MEAN.test_sets]
    return None if None in accuracies else float(_HARMONIC_MEAN.combine(np.array(accuracies)))


def _strategy_meanings(result: Mapping[str, Any]) -> dict[str, str]:
    """A user's class may share a built-in strategy's name, but then the command names its file."""
    is_given_by_name = f"--strategy {result['strategy']} " in result["command"]
    names = result["strategy"].split("+") if is_given_by_name else []
    return {name: _STRATEGIES[name] for name in names if name in _STRATEGIES}


def _identity(result: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 has no digest of colorfast's own code, so the release stands for it."""
    code = {
        "colorfast": result["versions"]["colorfast"],
        "the strategy's code": result["strategy_sha256"],
        "scenario version": str(result["scenario_version"]),
        "model version": str(result.get("model_version")),
    }
    settings = IMPLIED_SETTINGS | result["settings"]
    settings.pop("eval_batch_size", None)
    for name in ("weights", "glove"):
        if digest := result.get(f"{name}_sha256"):
            settings[name] = f"sha256 {digest}"
    run = [result[name] for name in ("scenario", "strategy", "model", "seed")]
    content = json.dumps([run, result["data"]["fingerprint"], code, settings], sort_keys=True)
    return {"digest": sha256(content.encode()).hexdigest(), "code": code, "settings": settings, "inputs": {}}


@cache
def _description_json(test_sets: tuple[str, ...], has_first_phase: bool, has_stream: bool) -> bytes:
    return msgspec.json.encode(_describe_clevr(test_sets, has_stream) if has_first_phase else _describe_gqa())


def _describe_gqa() -> Description:
    metrics = {
        name: Metric(test_set.title, "correct / total on that test set, for the final model.", [name])
        for name, test_set in _GQA_SETS.items()
    }
    metrics |= {
        "harmonic_mean": _HARMONIC_MEAN,
        "seen_balanced": Metric("Seen, balanced", "The mean over colours of correct / total."),
        "anytime": Metric(
            "Anytime", "The mean over evaluation points of the seen accuracy on the objects that have begun to arrive."
        ),
        "forgetting": Metric(
            "Forgetting",
            "mean over j < T of (max over t ≥ t(j) of a(j, t)) − a(j, end), where a(j, t) is the seen accuracy on "
            "object j at point t, and t(j) is when it was learned. More evaluation points bias it upward.",
        ),
        "bwt": Metric("BWT", "Backward transfer: mean over j < T of a(j, end) − a(j, t(j))."),
        "fwt": Metric("FWT", "Forward transfer: mean over j > 1 of a(j, t(j − 1)) − a(j, 0)."),
    }
    return Description(
        task="Name the colour of an object that is cropped from a picture.",
        nouns=Nouns(example="crop", label="colour", group="object", input="image"),
        label_names=_COLOURS,
        test_sets=_GQA_SETS,
        baselines={
            "commonest colour": "Always answers the commonest colour in training.",
            "commonest colour per object": (
                "Gets the object's name, and answers that object's commonest colour in training."
            ),
        },
        metrics=metrics,
        headline="seen",
        headline_phrase="seen combinations",
        compared=[*_GQA_SETS, "harmonic_mean"],
        summary=["forgetting"],
        details=["seen_balanced", "anytime", "bwt", "fwt"],
        columns=[
            Column(name.replace("_", " "), name, {"all crops": name, "  class-balanced": f"{name}_balanced"})
            for name in _GQA_SETS
        ],
        closing_lines={
            "Along the stream, on seen, %": {name: name for name in ("anytime", "forgetting", "bwt", "fwt")}
        },
    )


def _describe_clevr(test_sets: Sequence[str], has_second_phase: bool) -> Description:
    titles = {name: _CLEVR_SETS[name].title for name in test_sets}
    closing = {"zero-shot gap": "zero_shot_gap"}
    if has_second_phase:
        task = "Answer questions about rendered scenes, after a long first phase and a short second one on condition B."
        names = " and ".join(titles.values())
        phrase = f"the mean of {names}"
        compared = {"mean_after": Metric("Mean after", f"The mean of {names} after the second phase.", list(titles))}
        for name, title in titles.items():
            formula = "correct / total at the end of the second phase."
            compared[f"{name}_after"] = Metric(f"{title} after", formula, [name])
        closing |= {"gain on B": "gain", "forgetting on A": "forgetting"}
    else:
        task = "Answer questions about rendered scenes, after one phase of plain training."
        phrase = "CLEVR"
        order = dict.fromkeys(["clevr", *titles])
        compared = {name: Metric(titles[name], "correct / total for the final model.", [name]) for name in order}
    details = {
        f"{name}_before": Metric(f"{title} before", "correct / total at the end of the first phase.")
        for name, title in titles.items()
    }
    details["zero_shot_gap"] = Metric("Zero-shot gap", "A before − B before.")
    details["gain"] = Metric("Gain on B", "B after − B before.")
    return Description(
        task=task,
        nouns=Nouns(example="question", label="answer", group="question type", input="image"),
        label_names=_ANSWERS,
        test_sets={name: _CLEVR_SETS[name] for name in test_sets},
        baselines={"question only": "Softmax regression on a question's words and word pairs."},
        metrics=compared | details | {"forgetting": Metric("Forgetting", "A before − A after.")},
        headline=next(iter(compared)),
        headline_phrase=phrase,
        compared=list(compared),
        summary=["forgetting"] if has_second_phase else [],
        details=list(details),
        columns=[column for name in test_sets for column in _clevr_columns(name, has_second_phase)],
        closing_lines={"In points": closing},
        breakdowns=[breakdown for name in test_sets for breakdown in _clevr_breakdowns(name, has_second_phase)],
        shows_confusions=False,
    )


def _clevr_columns(test_set: str, has_second_phase: bool) -> list[Column]:
    title = _CLEVR_SETS[test_set].title
    headings = {"before": f"{title} before", "after": f"{title} after"} if has_second_phase else {"before": title}
    columns = []
    for moment, heading in headings.items():
        whole = f"{test_set}_{moment}"
        parts = {f"  {part}": metric for part, metric in _parts(whole, _QUESTION_TYPES + _PAIRS).items()}
        columns.append(Column(heading, test_set, {"all questions": whole} | parts))
    return columns


def _clevr_breakdowns(test_set: str, has_second_phase: bool) -> list[Breakdown]:
    title = _CLEVR_SETS[test_set].title
    moments = [f"{test_set}_before", f"{test_set}_after"] if has_second_phase else [f"{test_set}_before"]
    by_pairs = [{"all questions": whole} | _parts(whole, _PAIRS) for whole in moments]
    by_type = [_parts(whole, _QUESTION_TYPES) for whole in moments]
    pairs = "by whether the first phase's images hold every pair of shape and colour that a question touches"
    return [
        Breakdown(f"pairs-{test_set}", test_set, f"{title}, {pairs}.", *by_pairs),
        Breakdown(f"types-{test_set}", test_set, f"{title}, by type of question.", *by_type),
    ]


def _parts(metric: str, parts: Sequence[str]) -> dict[str, str]:
    return {part.replace("_", " "): f"{metric}_{part}" for part in parts}
