"""A paper's experiment, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Row:
    label: str
    scenario: str
    strategy: str
    metric: str
    published: float | None = None  # None where the paper has only a curve
    model: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    needs: str | None = None  # a setting that names a file. Only this row gets it, and is not run without it
    published_sd: float | None = None  # over the paper's runs
    published_runs: int | None = None
    note: str = ""


class Recipe(NamedTuple):
    title: str
    rows: Sequence[Row]
