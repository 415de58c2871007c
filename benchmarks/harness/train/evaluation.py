"""When the model is tested during a run, and the raw counts that come of it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from colorfast.benchmarks.harness.train.interruption import Interruption
from colorfast.benchmarks.harness.train.packed_model import PackedModel
from colorfast.benchmarks.harness.train.tallies import Tallies
from colorfast.benchmarks.harness.train.testing import NO_ANSWER, Tester, answers_of, logits_of
from colorfast.benchmarks.scenarios.metrics import AFTER_SWITCH, BEFORE_SWITCH, FINAL, MODEL
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.errors import Interrupted
from colorfast.models.inference import fold_for_inference
from colorfast.runtime import private_randomness, wait_for
from colorfast.seeding import generator
from colorfast.settings import NonNegative, Positive, setting
from colorfast.strategies.core.loop import Observer

_SAVED = (
    "points", "total", "place", "examples_tested", "seconds",
    "_epochs", "_points_reached", "_pending_places", "_arrived", "_untrained_model",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    """Tests before, along and after the stream. They change no weight."""

    eval_points: Positive = setting(10, "Evenly spaced places where all test sets are run; the last is the end.")
    eval_batch_size: Positive = setting(64, "Examples tested at a time.", compared_as=lambda size: ...)
    curve_examples: Positive = setting(5000, "Without a first phase, the most of a test set used before the end.")
    eval_groups: bool = setting(True, "Test each group before and after it is learned, for forgetting and transfer.")
    switch_steps: NonNegative = setting(0, "Test after this many first steps of each experience, for stability_gap.")


class Evaluator(Observer):
    """Tests outside Avalanche's own `eval`, which would clear the step's batch and draw random numbers.

    A place counts stream examples, again in each pass. Those that `stop_training` skips count too, so that every
    strategy has the same points.
    """

    final_model: nn.Module
    final_weights: dict[str, Tensor]
    packed_model: PackedModel | str
    probe: bytes
    final_logits: Tensor  # of the test sets, one after another

    def __init__(
        self, data: ScenarioData, settings: EvaluationSettings, tester: Tester, interruption: Interruption
    ) -> None:
        self.data = data
        self.settings = settings
        self.tester = tester
        self.trainer = tester.trainer
        self.interruption = interruption
        self.tallies = Tallies(data.examples)
        self.points: list[tuple[int, str, float]] = []  # the place, the test set and the accuracy
        self.total = 0  # the place where the stream ends
        self.place = 0
        self.examples_tested = 0
        self.seconds = 0.0
        self.final_answers = np.full(len(data.examples), NO_ANSWER)
        examples, first_phase = data.examples, data.first_phase
        self._arrived = set(examples.groups[first_phase.rows].tolist() if first_phase else ())
        self._arrived_at_first = frozenset(self._arrived)
        self._starts = np.cumsum([0, *([0] if first_phase else []), *map(len, data.experiences)]).tolist()
        self._tracks_groups = settings.eval_groups and not first_phase and len(data.experiences) > 1
        self._epochs = 1
        self._points_reached = 0
        self._pending_places: list[int] = []  # points that have been reached, and not yet tested
        self._untrained_model: nn.Module | None = None
        # One sample for every run and every point, so that accuracies along the stream can be subtracted.
        most = len(examples) if first_phase else settings.curve_examples
        self._samples = {
            name: rows[np.sort(generator(0, "curve").permutation(len(rows))[:most])]
            for name, rows in data.test_sets.items()
        }

    @property
    def planned_examples(self) -> int:
        along, final = (sum(map(len, sets.values())) for sets in (self._samples, self.data.test_sets))
        around_experiences = 2 * len(next(iter(self._samples.values()))) if self._tracks_groups else 0
        return self.settings.eval_points * along + final + around_experiences

    def training_began(self) -> None:
        self._epochs = max(self.trainer.train_epochs, 1)
        self.total = self._epochs * self._starts[-1]
        if not self.total:
            return
        has_user_code = self.tester.has_user_code()
        with self._tested_model() as model:
            if has_user_code:
                self._add_points(model, [0], may_stop=False)
            else:  # it is tested with the next point, so that training starts at once
                self._untrained_model = deepcopy(model)

    def step_ended(self) -> None:
        trainer = self.trainer
        self._arrived.update(self.data.examples.groups[trainer.mb_rows].tolist())
        start, end = self._starts[trainer.position.experience :][:2]
        done = trainer.position.epoch * (end - start) + trainer.examples_in_epoch
        within = min(done * self._epochs // max(trainer.train_epochs, 1), self._epochs * (end - start))
        self.place = max(self.place, self._epochs * start + within)
        if trainer.position.epoch == 0 and trainer.position.step <= self.settings.switch_steps:
            self._test_learned_groups(AFTER_SWITCH, trainer.position.experience)
        if self._reach_points() and self.place < self.total:
            self._pending_places = [self.place]
            self.test_pending_points()

    def test_pending_points(self) -> None:
        """A signal drops the test, which a resumed run then makes."""
        if not self._pending_places or self.interruption.number:
            return
        try:
            self._test_untrained_model(may_stop=True)
            with self._tested_model() as model:
                self._add_points(model, self._pending_places, may_stop=True)
            self._pending_places = []
        except Interrupted:
            if self.interruption.is_impatient:
                raise

    def experience_ended(self) -> None:
        """Test the groups just learned and those about to be. No checkpoint can fall here, so nothing is dropped."""
        index = self.trainer.position.experience
        self.place = self._epochs * self._starts[index + 1]
        points = self.settings.eval_points
        skipped = sorted({-(-point * self.total // points) for point in self._reach_points()} - {self.total})
        if skipped:
            with self._tested_model() as model:
                self._add_points(model, skipped, may_stop=False)
        if not self._tracks_groups:
            return
        if self.settings.switch_steps and index + 1 < len(self.data.experiences):
            self._test_learned_groups(BEFORE_SWITCH, index + 1)
        name, rows = next(iter(self._samples.items()))
        parts = [rows[np.isin(self.data.examples.groups[rows], new)] for new in self.data.new_groups[index : index + 2]]
        if len(tested := joined(parts)):
            with self._tested_model() as model:
                answers = self._answers(model, tested, may_stop=False)
            for occasion, part in zip(("after", "before"), parts, strict=False):
                self._count(MODEL, occasion, self.place, name, part, answers)

    def test_final_model(self) -> None:
        """The last point waits until now, because a strategy may change the model in `after_training`."""
        self._test_untrained_model(may_stop=True)
        test_sets = self.data.test_sets
        # Making the final model is training, as for a strategy that learns from its memory only when it is tested.
        with self.tester.tested_model(is_final=True) as model:
            self.final_weights = {
                name: tensor.detach().cpu().contiguous().clone()
                for name, tensor in model.state_dict().items()
                if isinstance(tensor, Tensor)
            }
            self.packed_model, self.probe = self.tester.pack(model)
            self.final_logits = self._logits(model, joined(test_sets.values()), may_stop=True)
            self.final_model = model
        self.final_answers[joined(test_sets.values())] = answers_of(self.final_logits)
        is_sampled = any(len(self._samples[name]) < len(rows) for name, rows in test_sets.items())
        for occasion, sets in ({"curve": self._samples} | ({FINAL: test_sets} if is_sampled else {})).items():
            for name, rows in sets.items():
                self._count(MODEL, occasion, self.total, name, rows, self.final_answers)

    def add_blind_baselines(self) -> None:
        tested = joined(self.data.test_sets.values())
        answers = np.full(len(self.data.examples), NO_ANSWER)
        for baseline, answer in self.data.blind_baselines.items():
            answers[tested] = answer(tested)
            for name, rows in self.data.test_sets.items():
                self._count(baseline, "curve", self.total, name, rows, answers)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {"counts": self.tallies.counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tallies.counts = state.pop("counts")
        vars(self).update(state)

    def _reach_points(self) -> range:
        """The points that `place` has passed since the last call."""
        before = self._points_reached
        self._points_reached = self.place * self.settings.eval_points // max(self.total, 1)
        return range(before + 1, self._points_reached + 1)

    @contextmanager
    def _tested_model(self) -> Iterator[nn.Module]:
        wait_for(self.trainer.device)  # or the last training step would be billed to evaluation
        started = perf_counter()
        with self.tester.tested_model() as model:
            self.seconds += perf_counter() - started
            yield model

    def _test_learned_groups(self, occasion: str, experiences: int) -> None:
        """Those that so many first experiences teach."""
        name, rows = next(iter(self._samples.items()))
        learned = rows[np.isin(self.data.examples.groups[rows], joined(self.data.new_groups[:experiences]))]
        if self._tracks_groups and len(learned):
            with self._tested_model() as model:
                self._count(MODEL, occasion, self.place, name, learned, self._answers(model, learned, may_stop=False))

    def _test_untrained_model(self, *, may_stop: bool) -> None:
        if self._untrained_model is not None:
            with private_randomness(self.trainer.device):
                self._add_points(self._untrained_model, [0], may_stop=may_stop)
            self._untrained_model = None

    def _add_points(self, model: nn.Module, places: list[int], *, may_stop: bool) -> None:
        answers = self._answers(model, joined(self._samples.values()), may_stop=may_stop)
        for place in places:
            for name, rows in self._samples.items():
                self._count(MODEL, "curve", place, name, rows, answers)

    def _answers(self, model: nn.Module, rows: np.ndarray, *, may_stop: bool) -> np.ndarray:
        """A label for every row of the scenario; NO_ANSWER outside `rows`."""
        answers = np.full(len(self.data.examples), NO_ANSWER)
        answers[rows] = answers_of(self._logits(model, rows, may_stop=may_stop))
        return answers

    def _logits(self, model: nn.Module, rows: np.ndarray, *, may_stop: bool) -> Tensor:
        if not len(rows):
            return torch.empty(0, len(self.data.examples.label_names))
        started = perf_counter()
        fold_for_inference(model)
        try:
            with self.interruption.at_once() if may_stop else nullcontext():
                logits = logits_of(model, self.data.examples, rows, self.settings.eval_batch_size, self.trainer.device)
        finally:
            self.seconds += perf_counter() - started
        self.examples_tested += len(rows)
        return logits

    def _count(
        self, predictor: str, occasion: str, place: int, test_set: str, rows: np.ndarray, answers: np.ndarray
    ) -> None:
        arrived = self._arrived if place else self._arrived_at_first
        self.tallies.add(predictor, occasion, place, test_set, rows, answers, arrived)
        if (predictor, occasion) == (MODEL, "curve") and len(rows):
            self.points.append((place, test_set, float(np.mean(answers[rows] == self.data.examples.labels[rows]))))
