"""What `runs`, `predict`, `evaluate` and `clean` print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from colorfast.reports.text import aligned, data_line, percent_text
from colorfast.reports.wording import shortened
from colorfast.storage import size_text

_LONGEST_REASON = 200


def runs_table(runs: pd.DataFrame) -> str:
    if runs.empty:
        return "There are no runs here."
    rows, reasons = [["state", "result, %", "size", "folder"]], []
    for run in runs.to_dict("records"):
        result = "" if pd.isna(run["value"]) else f"{run['metric']} {percent_text(run['value'])}"
        rows.append([run["state"], result, size_text(run["bytes"]), run["folder"]])
        if not pd.isna(run["reason"]):
            reasons.append(f"{run['folder']}: {shortened(' '.join(run['reason'].split()), _LONGEST_REASON)}")
    counts = ", ".join(f"{count:,} {state}" for state, count in runs["state"].value_counts().items())
    return "\n".join(
        [*aligned(rows, flush_left={0, 3}), "", *reasons, f"{counts}. {size_text(runs['bytes'].sum())} in all."]
    )


def predictions_table(answers: pd.DataFrame) -> str:
    rows = [[image, predicted, percent_text(confidence)] for image, predicted, confidence in answers.to_numpy()]
    return "\n".join(aligned([["image", "predicted", "confidence, %"], *rows], flush_left={0, 1}))


def evaluation_table(
    metrics: Mapping[str, float | None], sizes: Mapping[str, int], notes: Sequence[str], data: Mapping[str, Any]
) -> str:
    rows = [[name, percent_text(value), f"{sizes[name]:,}" if name in sizes else ""] for name, value in metrics.items()]
    return "\n".join([*aligned([["metric", "%", "examples"], *rows]), "", *notes, data_line(data)])


def removal_table(items: Sequence[tuple[Path, int, str]]) -> str:
    if not items:
        return "There is nothing to remove."
    rows = [[size_text(size), str(path), reason] for path, size, reason in items]
    return "\n".join([*aligned(rows, flush_left={1, 2}), f"{size_text(sum(size for _, size, _ in items))} in all."])
