"""One run, from its plan to its folder."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from avalanche.core import SupervisedPlugin
from filelock import FileLock, Timeout
from tqdm import tqdm

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness import runtime
from colorfast.benchmarks.harness.checkpoint import Checkpointer
from colorfast.benchmarks.harness.evaluation import EvaluationSettings, Evaluator, predict
from colorfast.benchmarks.harness.plan import Plan, make_plan
from colorfast.benchmarks.scenarios.gqa import SCENARIOS
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import UserError
from colorfast.models import Classifier, ClassifierSettings, build_classifier
from colorfast.progress import progress_bar
from colorfast.reports import record
from colorfast.reports.metrics import baseline_metrics, run_metrics
from colorfast.reports.text import data_line
from colorfast.seeding import generator, torch_seed
from colorfast.settings import build
from colorfast.storage import atomic_file
from colorfast.strategies import STRATEGIES, Trainer, TrainerSettings


def run(
    scenario: str,
    strategy: str,
    *,
    model: str | None = None,
    data: DataChoice = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    out: str | PathLike[str] = "runs",
    progress: bool = True,
) -> record.Run:
    """Train `strategy` on `scenario` and record it in a folder under `out`.

    The same call again resumes the run, or returns it if it is finished. Bad input raises `UserError`.
    With `progress` off, nothing is printed.
    """
    say = tqdm.write if progress else lambda line: None
    plan = make_plan(scenario, strategy, model, data, seed, settings or {})
    chosen_device = runtime.choose_device(str(device))
    loaded = build(SCENARIOS[scenario], plan.settings).load(plan.data, plan.seed, progress=progress)
    say(data_line(loaded.data))

    folder = Path(out).expanduser() / plan.folder_name(loaded.data["fingerprint"])
    if record.is_finished(folder):
        say("This run is already finished.")
        return record.load_run(folder)
    say(f"Loading {plan.model}, with weights={plan.settings['weights']}.")
    with runtime.fast_and_repeatable(), runtime.private_randomness(chosen_device):
        network = _build_model(plan, loaded)
        with _claim(folder):
            if not record.is_finished(folder):  # by another process, since the check above
                say(f"{'Resuming' if (folder / record.CHECKPOINT).exists() else 'Starting'} on {chosen_device}.")
                _train(plan, loaded, network, chosen_device, folder, progress)
    return record.load_run(folder)


def _build_model(plan: Plan, scenario: Scenario) -> Classifier:
    settings, classes = build(ClassifierSettings, plan.settings), len(scenario.examples.label_names)
    model = build_classifier(plan.model, classes=classes, seed=plan.seed, settings=settings)
    try:
        predict(model, scenario.examples, scenario.experiences[0][:1], 1, torch.device("cpu"))
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"{plan.model} cannot take these inputs ({error}). Change image_size or the model.") from None
    return model


@contextmanager
def _claim(folder: Path) -> Iterator[None]:
    """Keep other processes out of the run's folder, and leave none behind if nothing was saved in it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock_file = folder / "lock"
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is running {folder}. Wait for it, or choose another --out.") from None
    try:
        with lock:
            yield
    finally:
        if not (folder / record.CHECKPOINT).exists():  # otherwise another process may already be resuming
            lock_file.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()  # succeeds only if it is empty


def _train(
    plan: Plan, scenario: Scenario, model: Classifier, device: torch.device, folder: Path, progress: bool
) -> None:
    strategy = build(STRATEGIES[plan.strategy], plan.settings)
    stream = strategy.arrange(scenario.experiences, generator(plan.seed, "arrange"))
    scenario = replace(scenario, experiences=stream)
    trainer = Trainer(
        model=model,
        fetch=scenario.examples.batch,
        settings=build(TrainerSettings, plan.settings),
        plugins=[strategy],
        seed=plan.seed,
        device=device,
    )
    evaluator = Evaluator(scenario, build(EvaluationSettings, plan.settings))
    checkpointer = Checkpointer(folder / record.CHECKPOINT, evaluator)
    remaining = list(scenario.benchmark.train_stream)[checkpointer.start.experience :]
    torch.manual_seed(torch_seed(plan.seed, "training"))  # for dropout
    with closing(_Progress(evaluator, checkpointer.examples_trained, progress)) as bar:
        trainer.plugins += [evaluator, bar, checkpointer]
        trainer.train(remaining)

    cost = {
        "train_examples": trainer.examples_trained,
        "train_seconds": checkpointer.seconds - evaluator.seconds,
        "eval_examples": evaluator.examples_tested,
        "eval_seconds": evaluator.seconds,
        "memory_bytes": len(trainer.memory) * scenario.examples.bytes_each,
        "peak_ram_bytes": checkpointer.peak_ram_bytes,
    }
    observed = {"several passes": trainer.train_epochs > 1, "stored examples": len(trainer.memory) > 0}
    counts, test_sets = evaluator.counts_table(), list(scenario.test_sets)
    result = plan.identity() | {
        "data": scenario.data,
        "privileges": [*strategy.privileges, *(name for name, used in observed.items() if used)],
        "evaluated_on": plan.settings["evaluate_on"],
        "test_sets": test_sets,
        "metrics": run_metrics(counts, test_sets),
        "baselines": baseline_metrics(counts, test_sets),
        "sizes": {"train": sum(map(len, stream)), "experiences": len(stream)}
        | {name: len(rows) for name, rows in scenario.test_sets.items()},
        "cost": cost,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with atomic_file(folder / record.WEIGHTS) as file:
        file.write(safetensors.torch.save({name: t.contiguous() for name, t in model.state_dict().items()}))
    record.save_run(folder, result | runtime.environment(device), counts, evaluator.predictions_table())
    checkpointer.path.unlink(missing_ok=True)


class _Progress(SupervisedPlugin):
    def __init__(self, evaluator: Evaluator, done: int, shown: bool) -> None:
        super().__init__()
        self.evaluator, self.done, self.shown = evaluator, done, shown
        self.bar: tqdm | None = None

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.bar = progress_bar("Training", self.evaluator.total, "examples", done=self.done, shown=self.shown)

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.update(len(trainer.mb_rows))

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
