"""When the model is tested during a run, and the raw counts that come of it."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from avalanche.core import SupervisedPlugin
from torch import nn

from colorfast.benchmarks.harness.train.interruption import Interruption
from colorfast.benchmarks.scenarios.scenario import Examples, Scenario
from colorfast.errors import UserError
from colorfast.models import inference_copy
from colorfast.reports.metrics import FINAL, MODEL
from colorfast.runtime import private_randomness, wait_for
from colorfast.seeding import generator
from colorfast.settings import Positive, setting
from colorfast.strategies import Trainer


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    """Tests before, along and after the stream. They change no weight."""

    eval_points: Positive = setting(10, "Evenly spaced places where all test sets are run; the last is the end.")
    eval_batch_size: Positive = setting(64, "Examples tested at a time.")
    curve_examples: Positive = setting(5000, "On GQA, the most of each test set that is used before the final test.")


@torch.inference_mode()
def predict(
    model: nn.Module, examples: Examples, rows: np.ndarray, batch_size: int, device: torch.device
) -> np.ndarray:
    """The label that `model` gives each row. Neither the model nor any random generator changes."""
    with private_randomness(device):
        frozen = inference_copy(model)
        # A batch ends where an image does, so that no image is computed twice.
        images = np.arange(len(rows)) if examples.images is None else examples.images[rows]
        starts = np.flatnonzero(np.diff(images)) + 1
        batches = np.split(rows, starts[np.diff(starts // batch_size, prepend=0) > 0])
        logits = torch.cat([frozen(examples.inputs(batch, device)) for batch in batches])
    if not logits.isfinite().all():
        raise UserError(
            "The model's outputs became NaN or infinite, so the run has no result. Lower the learning rate."
        )
    return logits.argmax(dim=1).cpu().numpy()


class Evaluator(SupervisedPlugin):
    """Tests outside Avalanche's own `eval`, which would clear the step's batch and draw random numbers."""

    def __init__(self, scenario: Scenario, settings: EvaluationSettings, interruption: Interruption) -> None:
        super().__init__()
        self.scenario = scenario
        self.settings = settings
        self.interruption = interruption
        self.total = 0  # examples that the run will train on, over all passes
        self.counts: list[list[Any]] = []
        examples, first_phase = scenario.examples, scenario.first_phase
        # What counts are broken down by: for each column, every row's index into a list of names.
        self._columns = {
            "group": (examples.groups, examples.group_names),
            **examples.facets,
            "label": (examples.labels, examples.label_names),
        }
        self.arrived = set(examples.groups[first_phase.rows].tolist() if first_phase else ())
        self._arrived_at_first = frozenset(self.arrived)
        self.latest = np.full(len(scenario.examples), -1)  # the final prediction for each row
        self.examples_tested = 0
        self.seconds = 0.0
        self.is_owed = False  # a point of the curve has been reached, and not yet tested
        # One sample for every run and every point, so that accuracies along the stream can be subtracted.
        most = len(examples) if first_phase else settings.curve_examples
        self._samples = {
            name: rows[np.sort(generator(0, "curve").permutation(len(rows))[:most])]
            for name, rows in scenario.test_sets.items()
        }

    @property
    def planned_examples(self) -> int:
        along, final = (sum(map(len, own.values())) for own in (self._samples, self.scenario.test_sets))
        around_each = 2 * len(next(iter(self._samples.values()))) if self.scenario.taught_groups else 0
        return self.settings.eval_points * along + final + around_each

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.total = trainer.train_epochs * sum(map(len, self.scenario.experiences))
        # It is tested with the next point, so that training starts at once. A resumed run begins with the same model.
        self._untrained = deepcopy(self._tested_model(trainer)) if self.total else None

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        self.arrived.update(self.scenario.examples.groups[trainer.mb_rows].tolist())
        points, now = self.settings.eval_points, trainer.examples_trained
        if now < self.total and now * points // self.total > (now - len(trainer.mb_rows)) * points // self.total:
            self.is_owed = True
            self.add_owed_point(trainer)

    def add_owed_point(self, trainer: Trainer) -> None:
        if self.is_owed:
            self._test_untrained(trainer)
            self._add_point(trainer, self._tested_model(trainer), trainer.examples_trained)
            self.is_owed = False

    def after_training_exp(self, trainer: Trainer, **kwargs: Any) -> None:
        """Test the group just learned and the one about to be, in one pass."""
        if self.scenario.taught_groups is None:
            return
        name, rows = next(iter(self._samples.items()))
        index, groups = trainer.position.experience, self.scenario.examples.groups[rows]
        neighbours = self.scenario.taught_groups[index : index + 2]
        parts = [rows[groups == group] for group in neighbours]
        predicted = self._predict(trainer, self._tested_model(trainer), np.concatenate(parts))
        for occasion, part in zip(("after", "before"), parts, strict=False):
            self._count(MODEL, occasion, trainer.examples_trained, name, part, predicted)

    def after_training(self, trainer: Trainer, **kwargs: Any) -> None:
        # The last point waits until now, as a strategy may still change the model, or may have stopped early.
        self._test_untrained(trainer)
        now, test_sets = trainer.examples_trained, self.scenario.test_sets
        self.counts = [row for row in self.counts if row[1:3] != ["curve", now]]
        self.latest = self._predict(trainer, self._tested_model(trainer), np.concatenate(list(test_sets.values())))
        is_sampled = any(len(self._samples[name]) < len(rows) for name, rows in test_sets.items())
        for occasion, sets in ({"curve": self._samples} | ({FINAL: test_sets} if is_sampled else {})).items():
            for name, rows in sets.items():
                self._count(MODEL, occasion, now, name, rows, self.latest)

    def add_blind_baselines(self, position: int) -> None:
        tested = np.concatenate(list(self.scenario.test_sets.values()))
        predicted = np.full(len(self.scenario.examples), -1)
        for baseline, answer in self.scenario.blind_baselines.items():
            predicted[tested] = answer(tested)
            for name, rows in self.scenario.test_sets.items():
                self._count(baseline, "curve", position, name, rows, predicted)

    def counts_table(self) -> pd.DataFrame:
        columns = ["predictor", "occasion", "position", "test_set", *self._columns, "arrived", "correct", "total"]
        return pd.DataFrame(self.counts, columns=columns)

    def predictions_table(self) -> pd.DataFrame:
        examples, sets = self.scenario.examples, self.scenario.test_sets
        rows = np.concatenate(list(sets.values()))
        return pd.DataFrame(
            {
                "test_set": np.repeat(list(sets), [len(part) for part in sets.values()]),
                "example": examples.ids(rows),
                **{column: np.array(names)[codes[rows]] for column, (codes, names) in self._columns.items()},
                "predicted": np.array(examples.label_names)[self.latest[rows]],
            }
        )

    def state_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("counts", "examples_tested", "seconds", "is_owed")}
        return plain | {"arrived": sorted(self.arrived), "has_point_0": self._untrained is None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts, self.examples_tested, self.seconds = (state["counts"], state["examples_tested"], state["seconds"])
        self.arrived, self.is_owed = set(state["arrived"]), state["is_owed"]
        if state["has_point_0"]:
            self._untrained = None

    def _test_untrained(self, trainer: Trainer) -> None:
        if self._untrained is not None:
            self._add_point(trainer, self._untrained, 0)
            self._untrained = None

    def _add_point(self, trainer: Trainer, model: nn.Module, position: int) -> None:
        predicted = self._predict(trainer, model, np.concatenate(list(self._samples.values())))
        for name, rows in self._samples.items():
            self._count(MODEL, "curve", position, name, rows, predicted)

    def _tested_model(self, trainer: Trainer) -> nn.Module:
        started = perf_counter()
        with private_randomness(trainer.device):
            model = trainer.tested_model()
        self.seconds += perf_counter() - started
        return model

    def _predict(self, trainer: Trainer, model: nn.Module, rows: np.ndarray) -> np.ndarray:
        """A label for every row of the scenario; -1 outside `rows`."""
        predicted = np.full(len(self.scenario.examples), -1)
        if len(rows):
            wait_for(trainer.device)  # or the last training step would be billed to evaluation
            started, size = perf_counter(), self.settings.eval_batch_size
            # The short tests around an experience are finished first, since no checkpoint can fall among them.
            may_stop = self.is_owed or trainer.examples_trained >= self.total
            try:
                with private_randomness(trainer.device), self.interruption.at_once() if may_stop else nullcontext():
                    predicted[rows] = predict(model, self.scenario.examples, rows, size, trainer.device)
            finally:
                self.seconds += perf_counter() - started
            self.examples_tested += len(rows)
        return predicted

    def _count(
        self, predictor: str, occasion: str, position: int, test_set: str, rows: np.ndarray, predicted: np.ndarray
    ) -> None:
        codes, names = zip(*self._columns.values(), strict=True)
        shape = tuple(map(len, names))
        cells, cell_of = np.unique(np.ravel_multi_index([own[rows] for own in codes], shape), return_inverse=True)
        totals = np.bincount(cell_of, minlength=len(cells))
        corrects = np.bincount(cell_of[predicted[rows] == self.scenario.examples.labels[rows]], minlength=len(cells))
        for *cell, correct, total in np.column_stack([*np.unravel_index(cells, shape), corrects, totals]).tolist():
            named = [own[index] for own, index in zip(names, cell, strict=True)]
            arrived = cell[0] in (self.arrived if position else self._arrived_at_first)
            self.counts.append([predictor, occasion, position, test_set, *named, arrived, correct, total])
