"""A finished run's accuracy on its own test sets, or on other data."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from colorfast.benchmarks.data.catalog import DataChoice, as_list
from colorfast.benchmarks.harness.plan.experiment import ScenarioChoice
from colorfast.benchmarks.harness.plan.loader import SCENARIO, find
from colorfast.benchmarks.harness.plan.parts import ScenarioPart
from colorfast.benchmarks.harness.train import snapshot
from colorfast.benchmarks.harness.train.tallies import Tallies
from colorfast.benchmarks.harness.train.testing import NO_ANSWER, answers_of
from colorfast.benchmarks.harness.use.saved_model import RunChoice, SavedModel, opened
from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.loading import load_scenario
from colorfast.benchmarks.scenarios.metrics import MODEL
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.errors import UserError
from colorfast.progress import progress_bar
from colorfast.settings import resolve

_ROWS_BETWEEN_UPDATES = 2048


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    metrics: dict[str, float | None]  # under the names that a run uses
    sizes: dict[str, int]  # of the test sets
    predictions: pd.DataFrame  # with the columns of a run's
    logits: np.ndarray  # [rows of `predictions`, the run's labels]
    data: dict[str, object]
    notes: list[str]


def evaluate(
    run: RunChoice,
    *,
    data: DataChoice = None,
    settings: Mapping[str, object] | None = None,
    scenario: ScenarioChoice | None = None,
    device: str = "auto",
    trust: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Test the run's final model. Without `data`, or on the same data, it repeats the run's last test.

    `settings` change the scenario's, as for a table with other columns. `scenario` replaces the run's.
    """
    with opened(run, device, trust) as saved:
        part = _scenario_part(saved, scenario)
        result, given = saved.run.result, part.given | dict(settings or {})
        values = resolve([part.settings], given, saved.file.scenario_settings)
        paths = as_list(data) or result["data"]["paths"]
        request = LoadRequest(part.kind.find_data(paths), result["seed"], saved.device, progress)
        chosen = part.create(values)
        loaded, remarks = _test_data(saved, chosen, request, is_named=bool(data or given or scenario is not None))

        rows = joined(loaded.test_sets.values())
        notes = [f"{count:,} examples are {remark}." for remark, count in remarks.items()]
        if not len(rows):
            raise UserError(f"No example is left to test on. {' '.join(notes)} Name other data with --data.")
        with progress_bar("Testing", len(rows), "examples", shown=progress) as bar:
            parts = []
            for some in np.split(rows, range(_ROWS_BETWEEN_UPDATES, len(rows), _ROWS_BETWEEN_UPDATES)):
                parts.append(saved.logits(loaded.examples, some))
                bar.update(len(some))
        answers = np.full(len(loaded.examples), NO_ANSWER)
        answers[rows] = np.concatenate([answers_of(logits) for logits in parts])
        tallies = Tallies(loaded.examples)
        for name, tested in loaded.test_sets.items():
            tallies.add(MODEL, "curve", int(chosen.has_stream), name, tested, answers, arrived=())
        return Evaluation(
            metrics=chosen.final_metrics(tallies.table(), loaded),
            sizes={name: len(tested) for name, tested in loaded.test_sets.items()},
            predictions=tallies.predictions(loaded.test_sets, answers),
            logits=np.concatenate(parts)[:, : len(saved.learned.label_names)],
            data=loaded.data,
            notes=notes,
        )


def _scenario_part(saved: SavedModel, given: ScenarioChoice | None) -> ScenarioPart:
    if given is not None:
        return ScenarioPart(find(SCENARIO, given, saved.modules))
    if isinstance(saved.file.scenario, str):
        raise UserError(f"The run did not keep its scenario ({saved.file.scenario}). Pass it again as `scenario`.")
    return ScenarioPart(find(SCENARIO, snapshot.load(saved.file.scenario, {}), saved.modules))


def _test_data(
    saved: SavedModel, scenario: Scenario, request: LoadRequest, is_named: bool
) -> tuple[ScenarioData, Counter[str]]:
    """The run's own test sets if this is its data, and otherwise all that the data has to test on."""
    result, other = saved.run.result, None
    if is_named:
        tester = copy(scenario)
        tester.evaluate_on = "test"
        other = load_scenario(tester, request, saved.learned)
    if other is None or other.data["fingerprint"] == result["data"]["fingerprint"]:
        loaded = load_scenario(scenario, request)
        found = (loaded.data["fingerprint"], loaded.split_fingerprint())
        if found == (result["data"]["fingerprint"], result["split_fingerprint"]):
            return loaded.early(scenario.stream_share), Counter()
    if other is None:
        raise UserError(
            f"The data at {result['data']['origin']} has changed since the run. To test on it, give it as --data."
        )
    return saved.learned.fitted(other, scenario.condition_names(other))
