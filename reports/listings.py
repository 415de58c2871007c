"""What `list`, `data info` and `tune` print."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colorfast.reports.text import aligned, data_line, percent_text

_WIDTH = 100
_COUNTS = {
    "images": "Images",
    "sizes": "Examples",
    "dropped": "Dropped",
    "unused": "In no set",
    "pairs": "Questions by the shape-colour pairs that they touch",
    "unknown_words": "Questions with a word that the training split lacks",
    "question_types": "Question types",
}
_LISTS = {
    "objects": "Trained objects",
    "novel_objects": "Novel objects",
    "colours": "Trained colours",
    "attributes": "Trained attributes",
    "classes": "Trained classes",
    "answers": "Answers",
}


def tuning_table(path: Path) -> str:
    tuned = json.loads(path.read_bytes())
    rows = [["strategy", "trials", "validation, %", "chosen"]]
    for name, chosen in tuned["settings"].items():
        trials = [trial for trial in tuned["trials"] if trial["strategy"] == name]
        best = max(trial.get("score", 0) for trial in trials)
        values = " ".join(f"{setting}={value}" for setting, value in chosen.items())
        if name in tuned.get("undecided", ()):
            values = f"cannot choose, as every trial has this score; it keeps {values}"
        rows.append([name, str(len(trials)), percent_text(best), values])
    return "\n".join(aligned(rows))


def data_table(name: str, info: Mapping[str, Any]) -> str:
    lines = [data_line(info["data"]) if "data" in info else name]
    for key, title in _COUNTS.items():
        if key in info:
            rows = [[f"  {label}", f"{count:,}"] for label, count in info[key].items()]
            lines += ["", title, *(aligned(rows) or ["  none"])]
    for key, title in _LISTS.items():
        if (items := info.get(key)) is not None:
            shown = [f"{label} {count:,}" for label, count in items.items()] if isinstance(items, dict) else items
            lines += ["", f"{title} ({len(items)})", *_paragraph(", ".join(shown), "  ")]
    if "held_out" in info:
        lines += ["", f"Held-out pairs: {len(info['held_out'])}"]
    if "notes" in info:
        lines += ["", "Notes", *(line for note in info["notes"] for line in _paragraph(note, "  "))]
    return "\n".join(lines)


def components_table(components: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for kind, members in components.items():
        lines += ["", kind.capitalize()]
        shown: dict[str, list[str]] = {}
        for name, member in members.items():
            lines.append(f"  {name}: {member['summary']}".removesuffix(": "))
            settings = _setting_lines(member)
            twin = next((other for other in shown if settings and settings == shown[other]), None)
            lines += [f"      The same settings as {twin}."] if twin else settings
            shown[name] = settings
    return "\n".join(lines[1:])


def _setting_lines(member: Mapping[str, Any]) -> list[str]:
    indent = " " * 6
    lines = []
    for name, setting in member["settings"].items():
        assignment = f"{name}={setting['default']}"
        lines.append(f"{indent}{assignment:<25} {setting['meaning']}")
    for key, title in (("defaults", "Other defaults"), ("builtin_defaults", "On the built-in world")):
        if member[key]:
            lines += _paragraph(f"{title}: " + ", ".join(f"{k}={v}" for k, v in member[key].items()), indent)
    return lines


def _paragraph(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
