"""What the commands print."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from colorfast.reports.record import Run

_WIDTH = 100


def data_line(data: Mapping[str, str]) -> str:
    return f"Data: {data['name']} ({data['origin']}), fingerprint {data['fingerprint']}"


def run_table(run: Run) -> str:
    result, metrics, cost = run.result, run.metrics, run.result["cost"]
    names = result["test_sets"]
    accuracies = [
        ["accuracy, %", *(name.replace("_", " ") for name in names)],
        [result["strategy"], *(_percent(metrics[name]) for name in names)],
        ["  class-balanced", *(_percent(metrics[f"{name}_balanced"]) for name in names)],
        *(
            [f"blind: {baseline}", *(_percent(scores[name]) for name in names)]
            for baseline, scores in result["baselines"].items()
        ),
        [f"{result['evaluated_on']} examples", *(f"{result['sizes'][name]:,}" for name in names)],
    ]
    course = ", ".join(f"{name} {_percent(metrics[name])}" for name in ("anytime", "forgetting", "bwt", "fwt"))
    return "\n".join(
        [
            f"{result['strategy']} on {result['scenario']}, {result['model']}, seed {result['seed']}",
            "",
            *_columns(accuracies),
            "",
            f"Along the stream, on {names[0]}, %: {course}",
            f"Privileges: {', '.join(result['privileges']) or 'none'}",
            f"Training: {cost['train_examples']:,} examples in {cost['train_seconds']:,.1f} s. "
            f"Evaluation: {cost['eval_examples']:,} in {cost['eval_seconds']:,.1f} s.",
            f"Kept by the strategy: {cost['memory_bytes'] / 1e6:,.1f} MB. "
            f"Peak RAM: {cost['peak_ram_bytes'] / 1e6:,.0f} MB.",
            f"Run folder: {run.folder}",
            data_line(result["data"]),
        ]
    )


def data_table(info: Mapping[str, Any]) -> str:
    lines = [data_line(info["data"]), f"Images with a coloured box: {info['images']:,}"]
    for title, key in (("Examples", "sizes"), ("Boxes dropped", "dropped"), ("Boxes in no set", "unused")):
        rows = [[f"  {name}", f"{count:,}"] for name, count in info[key].items()]
        lines += ["", title, *(_columns(rows) or ["  none"])]
    for title, items in (
        ("Trained objects", [f"{name} {count:,}" for name, count in info["objects"].items()]),
        ("Novel objects", info["novel_objects"]),
        ("Trained colours", [f"{name} {count:,}" for name, count in info["colours"].items()]),
    ):
        lines += ["", f"{title} ({len(items)})", *_paragraph(items)]
    return "\n".join([*lines, "", f"Held-out pairs of object and colour: {len(info['held_out'])}"])


def components_table(components: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for kind, members in components.items():
        lines += ["", kind.capitalize()]
        previous = None
        for name, member in members.items():
            lines.append(f"  {name}: {member['summary']}")
            if member["settings"] and member["settings"] == previous:
                lines.append("      The same settings.")
            else:
                lines += [_setting_line(*item) for item in member["settings"].items()]
            previous = member["settings"]
    return "\n".join(lines[1:])


def _setting_line(name: str, described: Mapping[str, Any]) -> str:
    builtin = f" On the built-in world: {described['builtin']}." if "builtin" in described else ""
    assignment = f"{name}={described['default']}"
    return f"      {assignment:<22} {described['meaning']}{builtin}"


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _paragraph(items: Iterable[str]) -> list[str]:
    return textwrap.wrap(", ".join(items), _WIDTH, initial_indent="  ", subsequent_indent="  ")
