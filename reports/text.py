"""What the commands print."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from colorfast.reports.record import REPORT, Run

_WIDTH = 100
_COUNTS = {
    "images": "Images",
    "sizes": "Examples",
    "dropped": "Boxes dropped",
    "unused": "Boxes in no set",
    "pairs": "Questions by the shape-colour pairs that they touch",
    "unknown_words": "Questions with a word that the training split lacks",
    "question_types": "Question types",
}
_LISTS = {
    "objects": "Trained objects",
    "novel_objects": "Novel objects",
    "colours": "Trained colours",
    "answers": "Answers",
}


def data_line(data: Mapping[str, Any]) -> str:
    return f"Data: {data['name']} ({data['origin']}), fingerprint {data['fingerprint']}"


def run_table(run: Run) -> str:
    result, cost = run.result, run.result["cost"]
    return "\n".join(
        [
            f"{result['strategy']} on {result['scenario']}, {result['model']}, seed {result['seed']}",
            "",
            *(_phase_lines(result) if result["first_phase"] else _stream_lines(result)),
            f"Privileges: {', '.join(result['privileges']) or 'none'}",
            f"Training: {_work(cost, 'train')}. Evaluation: {_work(cost, 'eval')}.",
            f"Kept by the strategy: {cost['memory_bytes'] / 1e6:,.1f} MB. "
            f"Peak RAM: {cost['peak_ram_bytes'] / 1e6:,.0f} MB.",
            f"Run folder: {run.folder}",
            *([f"Report: {run.folder / REPORT}"] if (run.folder / REPORT).exists() else []),
            data_line(result["data"]),
        ]
    )


def _stream_lines(result: Mapping[str, Any]) -> list[str]:
    metrics, names = result["metrics"], result["test_sets"]
    accuracies = [
        ["accuracy, %", *(name.replace("_", " ") for name in names)],
        [result["strategy"], *(_percent(metrics[name]) for name in names)],
        ["  class-balanced", *(_percent(metrics[f"{name}_balanced"]) for name in names)],
        *_footer(result, names),
    ]
    course = ", ".join(f"{name} {_percent(metrics[name])}" for name in ("anytime", "forgetting", "bwt", "fwt"))
    return [*_columns(accuracies), "", f"Along the stream, on {names[0]}, %: {course}"]


def _phase_lines(result: Mapping[str, Any]) -> list[str]:
    metrics, has_second_phase = result["metrics"], result["sizes"]["experiences"] > 0
    moments = ("before", "after") if has_second_phase else ("before",)
    names = [name for name in result["test_sets"] for _ in moments]
    columns = [f"{name}_{moment}" for name in result["test_sets"] for moment in moments]
    parts = [name.removeprefix(columns[0]) for name in metrics if name.startswith(f"{columns[0]}_")]
    headings = [f"{name.upper()} {moment}" for name in result["test_sets"] for moment in moments]
    accuracies = [
        ["accuracy, %", *(headings if has_second_phase else map(str.upper, names))],
        ["all questions", *(_percent(metrics[column]) for column in columns)],
        *([" " + part.replace("_", " "), *(_percent(metrics[own + part]) for own in columns)] for part in parts),
        *_footer(result, names),
    ]
    gap = f"Zero-shot gap {_percent(metrics['zero_shot_gap'])}"
    closing = [f"{gap} points. There is no second phase, so the strategy plays no part."]
    if has_second_phase:
        closing = [
            f"{gap}, gain on B {_percent(metrics['gain'])}, forgetting on A {_percent(metrics['forgetting'])} points.",
            f"First phase, shared by all strategies: {_work(result['first_phase']['cost'], 'train')}.",
        ]
    return [*_columns(accuracies), "", *closing]


def _footer(result: Mapping[str, Any], names: Sequence[str]) -> list[list[str]]:
    """The blind baselines and the size of each column's test set."""
    baselines = result["baselines"].items()
    rows = [[f"blind: {baseline}", *(_percent(scores[name]) for name in names)] for baseline, scores in baselines]
    return [*rows, [f"{result['evaluated_on']} examples", *(f"{result['sizes'][name]:,}" for name in names)]]


def _work(cost: Mapping[str, float], kind: str) -> str:
    return f"{cost[f'{kind}_examples']:,} examples in {cost[f'{kind}_seconds']:,.1f} s"


def tuning_table(path: Path) -> str:
    tuned = json.loads(path.read_bytes())
    rows = [["strategy", "trials", "validation, %", "chosen"]]
    for name, chosen in tuned["settings"].items():
        trials = [trial for trial in tuned["trials"] if trial["strategy"] == name]
        best = max(trial.get("score", 0) for trial in trials)
        rows.append([name, str(len(trials)), _percent(best), " ".join(f"{k}={v}" for k, v in chosen.items())])
    return "\n".join(_columns(rows))


def data_table(name: str, info: Mapping[str, Any]) -> str:
    lines = [data_line(info["data"]) if "data" in info else name]
    for key, title in _COUNTS.items():
        if key in info:
            rows = [[f"  {label}", f"{count:,}"] for label, count in info[key].items()]
            lines += ["", title, *(_columns(rows) or ["  none"])]
    for key, title in _LISTS.items():
        if (items := info.get(key)) is not None:
            shown = [f"{label} {count:,}" for label, count in items.items()] if isinstance(items, dict) else items
            lines += ["", f"{title} ({len(items)})", *_paragraph(", ".join(shown), "  ")]
    if "held_out" in info:
        lines += ["", f"Held-out pairs of object and colour: {len(info['held_out'])}"]
    return "\n".join(lines)


def components_table(components: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for kind, members in components.items():
        lines += ["", kind.capitalize()]
        shown: dict[str, list[str]] = {}
        for name, member in members.items():
            lines.append(f"  {name}: {member['summary']}")
            own = _setting_lines(member)
            twin = next((other for other, theirs in shown.items() if own and own == theirs), None)
            lines += [f"      The same settings as {twin}."] if twin else own
            shown[name] = own
    return "\n".join(lines[1:])


def _setting_lines(member: Mapping[str, Any]) -> list[str]:
    indent = " " * 6
    lines = [
        f"{indent}{f'{name}=' + str(own['default']):<25} {own['meaning']}" for name, own in member["settings"].items()
    ]
    for key, title in (("defaults", "Other defaults"), ("builtin_defaults", "On the built-in world")):
        if member[key]:
            lines += _paragraph(f"{title}: " + ", ".join(f"{k}={v}" for k, v in member[key].items()), indent)
    return lines


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows]


def _paragraph(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
