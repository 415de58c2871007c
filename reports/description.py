"""How a run describes itself. A scenario fills these in, and every table and figure is laid out from them."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from colorfast.reports import statistics


class Nouns(Struct, frozen=True):
    """Each is singular and in lower case."""

    example: str  # what is tested
    label: str  # what is predicted
    group: str  # what forgetting is measured on
    input: str  # what a blind baseline does without


class ExampleSet(Struct, frozen=True):
    """A test set."""

    title: str
    meaning: str


class Metric(Struct, frozen=True, omit_defaults=True):
    """A fraction that tables show in per cent. Higher is better for those that rows are compared on."""

    title: str
    formula: str
    # If it is the final accuracy on a test set, or the mean of that over several: their names. It then has a
    # value for each blind baseline too.
    accuracy_on: list[str] = []
    harmonic_mean_of: list[str] = []  # the same, if it is the harmonic mean of those accuracies

    @property
    def test_sets(self) -> list[str]:
        """Those whose final accuracies it follows from, if any."""
        return self.accuracy_on or self.harmonic_mean_of

    def combine(self, accuracies: np.ndarray) -> np.ndarray:
        """Its value, for the accuracies on its `test_sets` along the first axis. Empty sets have NaN."""
        if not self.harmonic_mean_of:
            return statistics.mean(accuracies)
        with np.errstate(divide="ignore"):
            return len(accuracies) / (1 / accuracies).sum(axis=0)


class Column(Struct, frozen=True):
    """A column of the table of accuracies that ends a run in the terminal."""

    title: str
    test_set: str
    metrics: dict[str, str]  # by the title of their row. Rows whose metrics the run lacks are left out.


class Breakdown(Struct, frozen=True, omit_defaults=True):
    """A figure of one test set's accuracy on some of its parts."""

    name: str  # for its file
    test_set: str
    caption: str
    before: dict[str, str]  # metrics after the first phase, by the title of their part
    after: dict[str, str] = {}  # the same after the second phase, if there is one


class Description(Struct, frozen=True, kw_only=True):
    task: str  # one sentence
    nouns: Nouns
    label_names: list[str]  # in the order of the model's outputs
    test_sets: dict[str, ExampleSet]
    baselines: dict[str, str]  # what each blind baseline answers
    metrics: dict[str, Metric]  # at least those that the lists below name
    headline: str  # the metric that rows are ranked by
    headline_phrase: str  # completes "leads with 50% on ..."
    compared: list[str]  # the main table's first metrics, the headline first. Differences in these are tested.
    summary: list[str]  # its further metrics
    details: list[str]  # the second table's metrics
    columns: list[Column]
    closing_lines: dict[str, dict[str, str]]  # under the terminal's table: by each line's start, titles and metrics
    breakdowns: list[Breakdown] = []
    shows_confusions: bool = True

    def __post_init__(self) -> None:
        unknown = {self.headline, *self.compared, *self.summary, *self.details} - self.metrics.keys()
        if unknown:
            raise ValueError(f"the description does not define the metrics {', '.join(sorted(unknown))}")
        tested = {part.test_set for part in self.columns} | {part.test_set for part in self.breakdowns}
        if not tested <= self.test_sets.keys():
            raise ValueError("the description names a test set that it does not define")

    def ranked_by(self, metric: str | None) -> Description:
        """With that headline, if it is one of the metrics that rows are compared on."""
        if metric is None or metric == self.headline or metric not in self.compared:
            return self
        compared = [metric, *(name for name in self.compared if name != metric)]
        return replace(self, headline=metric, headline_phrase=f"“{self.metrics[metric].title}”", compared=compared)


def plural(noun: str) -> str:
    if noun.endswith("s") and not noun.endswith(("ss", "us", "is")):  # a column may be named `species` or `labels`
        return noun
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{noun}es"
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy", "uy")):
        return f"{noun[:-1]}ies"
    return f"{noun}s"


def as_title(name: str) -> str:
    """`held_out` becomes `Held out`, and `MNIST` stays as it is."""
    return name[:1].upper() + name[1:].replace("_", " ")
