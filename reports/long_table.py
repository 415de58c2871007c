"""All results as one DataFrame, with a row for each run and metric."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from colorfast.reports.collection import Failure
from colorfast.reports.comparison import Comparison

_COLUMNS_IF_EMPTY = ["comparison", "label", "seed", "metric", "value", "failure", "unranked", "ranked"]


def long_table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    rows = [row for number, comparison in enumerate(comparisons, start=1) for row in _rows(number, comparison)]
    if not rows:
        return pd.DataFrame(columns=_COLUMNS_IF_EMPTY)
    table = pd.DataFrame(rows).astype({"value": float})
    for name in ("failure", "unranked"):  # as objects, or pandas would turn None into NaN
        table[name] = pd.Series([row[name] for row in rows], dtype=object)
    return table


def _rows(number: int, comparison: Comparison) -> Iterator[dict[str, Any]]:
    # A failed run gets every metric that the others have, so that no filter by metric hides it.
    names = [name for summary in comparison.summaries for name in _values(summary.header)]
    no_values = dict.fromkeys(names or comparison.description.metrics, np.nan)
    for entry in comparison.entries:
        ranked_seeds = comparison.seeds if entry in comparison.contenders else []
        for attempt in entry.attempts:
            header = attempt.header
            failure = attempt.reason if isinstance(attempt, Failure) else None
            about = {"comparison": number, "label": entry.label, "data": header["data"]["name"]}
            about |= {name: header[name] for name in ("scenario", "strategy", "model", "seed")}
            state = {"failure": failure, "unranked": entry.unranked, "ranked": attempt.seed in ranked_seeds}
            settings = {f"setting.{name}": value for name, value in header["settings"].items()}
            for name, value in (_values(header) if failure is None else no_values).items():
                yield {**about, "metric": name, "value": value, **state, **settings, "folder": str(attempt.folder)}


def _values(result: dict[str, Any]) -> dict[str, float | None]:
    return result["metrics"] | result["cost"]
