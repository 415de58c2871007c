"""What a phase shows while it trains: a progress bar, and the values that go to the run's recorder."""

from time import perf_counter
from typing import Any

from torch import Tensor
from tqdm import tqdm

from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.recorder import Recorder, Value
from colorfast.progress import progress_bar
from colorfast.strategies.core.loop import Observer

_MOST_LOSS_POINTS = 1000
_SECONDS_BETWEEN_WRITES = 1.0
_SAVED = ("values", "_loss_sum", "_batches", "_points_taken", "_logged_taken")


class Monitor(Observer):
    """Goes after the evaluator. Its values depend on the steps alone, so a resumed run repeats none and loses none."""

    def __init__(self, label: str, evaluator: Evaluator, recorder: Recorder, shows_bar: bool) -> None:
        self.label, self.evaluator, self.recorder, self.shows_bar = label, evaluator, recorder, shows_bar
        self.trainer = evaluator.trainer
        self.values: list[Value] = []
        self._loss_sum: Any = 0.0  # it stays on the device until its window of batches is full
        self._batches = 0
        self._points_taken = 0
        self._logged_taken = 0
        self._window = 1
        self._written = 0
        self._written_at = 0.0
        self._bar: tqdm | None = None
        self._latest: dict[str, str] = {}

    def training_began(self) -> None:
        evaluator = self.evaluator
        self._window = 1 + self.trainer.total_steps // (self.trainer.settings.updates_per_batch * _MOST_LOSS_POINTS)
        if self.shows_bar and evaluator.total:
            self._bar = progress_bar(self.label, evaluator.total, "examples", done=evaluator.place)
            self._show(self.values)

    def step_ended(self) -> None:
        loss = self.trainer.loss
        if isinstance(loss, Tensor):
            loss = loss.item() if loss.is_cpu else loss.detach()
        self._loss_sum = self._loss_sum + loss
        self._batches += 1
        has_news = len(self.trainer.logged) > self._logged_taken or len(self.evaluator.points) > self._points_taken
        if has_news or self._batches >= self._window or perf_counter() - self._written_at >= _SECONDS_BETWEEN_WRITES:
            self.collect()

    def experience_ended(self) -> None:
        self.collect()

    def collect(self, *, is_last: bool = False) -> None:
        evaluator, logged = self.evaluator, self.trainer.logged
        new = [(position, f"logged/{name}", value) for position, name, value in logged[self._logged_taken :]]
        if self._batches >= self._window or (is_last and self._batches):
            new.append((evaluator.place, "loss", float(self._loss_sum) / self._batches))
            self._loss_sum, self._batches = 0.0, 0
        new += [(place, f"accuracy/{name}", value) for place, name, value in evaluator.points[self._points_taken :]]
        self._points_taken, self._logged_taken = len(evaluator.points), len(logged)
        values = [Value(self.label, *parts) for parts in new]
        self.values += values
        if self._bar is not None:
            self._show(values)
            self._bar.update(evaluator.place - self._bar.n)
        # After a signal, tests are put off. Values that were written then would come in another order on resuming.
        is_due = perf_counter() - self._written_at >= _SECONDS_BETWEEN_WRITES
        if (is_last or is_due) and not evaluator.interruption.number:
            self.write()

    def write(self) -> None:
        self.recorder.add(self.values[self._written :])
        self._written, self._written_at = len(self.values), perf_counter()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _show(self, values: list[Value]) -> None:
        assert self._bar is not None
        first_set = next(iter(self.evaluator.data.test_sets))
        for _, _, name, value in values:
            if name == "loss":
                self._latest["loss"] = f"loss {value:.3f}"
            elif name == f"accuracy/{first_set}":
                self._latest["test"] = f"{first_set} {value:.1%}"
        if values:
            self._bar.set_postfix_str(", ".join(text for _, text in sorted(self._latest.items())), refresh=False)
