"""Whole commands beside stock Avalanche, with the same examples, steps and tests."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import click
import numpy as np
from safetensors.torch import save_file

import colorfast
from colorfast.benchmarks.harness.plan.experiment import Choices
from colorfast.benchmarks.harness.plan.plan import make_plan
from colorfast.benchmarks.scenarios.scenario_data import joined
from colorfast.benchmarks.studies.baselines import stock_pipeline
from colorfast.benchmarks.studies.timings.turns import Options, Pair, apart, cli, python
from colorfast.hardware import choose_device
from colorfast.models import ClassifierSettings, build_classifier
from colorfast.reports.record import Run
from colorfast.runtime import CPU

ONLY_FIRST_AND_LAST_TESTS = {"eval_points": 1, "eval_groups": False, "curve_examples": 10**6}


@dataclass(frozen=True)
class Work:
    options: Options
    scenario: str
    model: str
    data: Path
    settings: Mapping[str, object]
    env: Mapping[str, str] = field(default_factory=dict)  # for both sides

    def stock(self, strategy: str, seed: int) -> tuple[float, dict[str, Any]]:
        """Its seconds, and what it did. Preparing the data is timed on neither side."""
        job_file = self.options.folder / f"job-{self.model}-{seed}.json"
        job = json.loads(job_file.read_text()) if job_file.exists() else apart(self._stock_job, seed)
        job_file.write_text(json.dumps(job | {"strategy": strategy}))
        # By its path, so that Avalanche is imported as it is without colorfast.
        done = python(stock_pipeline.__file__, job_file, env=self.env)
        return done.seconds, json.loads(done.output)

    def ours(self, *words: object, env: Mapping[str, str] | None = None) -> tuple[float, list[Run]]:
        """The seconds of a command, and its runs."""
        out = Path(mkdtemp(dir=self.options.folder))
        pairs = [f"--set={name}={value}" for name, value in self._given.items()]
        common = ["--scenario", self.scenario, "--model", self.model, "--data", self.data, "--out", out]
        seconds = cli(*words, *common, "--device", self.options.device, *pairs, env=self.env if env is None else env)
        return seconds, [colorfast.load_run(result.parent) for result in sorted(out.glob("*/result.json"))]

    def both(self, strategy: str, seed: int) -> Pair:
        theirs, stock = self.stock(strategy, seed)
        ours, [run] = self.ours("run", "--strategy", strategy, "--seed", seed)
        check_same_work(stock, run)
        cost = run.result["cost"]
        same = (run.predictions["predicted"] == np.array(run.description.label_names)[stock["predicted"]]).mean()
        click.echo(
            f"  {strategy}, seed {seed}: {stock['trained']} examples and {stock['tested']} tests, {same:.0%} of final "
            f"answers the same. Stock {theirs:.1f} s, {stock['seconds']:.1f} after its imports; ours {ours:.1f} s, "
            f"{cost['train_seconds']:.1f} training and {cost['eval_seconds']:.1f} testing"
        )
        return theirs, ours

    @property
    def _given(self) -> dict[str, object]:
        extra = dict(pair.split("=", 1) for pair in self.options.settings) if self.model == "resnet34" else {}
        return {**self.settings, **extra}

    def _stock_job(self, seed: int) -> dict[str, Any]:
        plan = make_plan(Choices(self.scenario, self.model, "er"), self.data, seed, self._given)
        own = plan.values_of(plan.experiment.scenario)
        scenario = colorfast.build_scenario(self.scenario, data=self.data, seed=seed, settings=own, progress=False)
        examples, first_set = scenario.examples, next(iter(scenario.test_sets.values()))
        rows, device, folder = np.arange(len(examples)), choose_device(self.options.device), self.options.folder
        neighbours = [joined(scenario.new_groups[index : index + 2]) for index in range(len(scenario.experiences))]
        job = plan.settings | {
            "model": self.model,
            "seed": seed,
            "device": str(device),
            "loader": {"num_workers": self.options.stock_workers, "pin_memory": device.type == "cuda"},
            "labels": examples.labels.tolist(),
            "experiences": [part.tolist() for part in scenario.experiences],
            "test": joined(scenario.test_sets.values()).tolist(),
            "around": [first_set[np.isin(examples.groups[first_set], groups)].tolist() for groups in neighbours],
            "saved": str(folder / "trained.pt"),
        }
        if self.model != "resnet34":
            pixels = (255 * examples.inputs(rows, CPU)).round().byte().permute(0, 2, 3, 1).squeeze(3)
            np.save(folder / "pixels.npy", pixels.contiguous().numpy())
            return job | {"pixels": str(folder / "pixels.npy")}
        start = ClassifierSettings(weights=plan.settings["weights"])
        initial = build_classifier(classes=25, seed=seed, settings=start).network.state_dict()
        save_file({name: tensor.contiguous() for name, tensor in initial.items()}, weights := folder / f"start-{seed}")
        return job | {"folder": str(self.data), "ids": list(examples.ids(rows)), "weights": str(weights)}


def check_same_work(stock: Mapping[str, Any], run: Run) -> None:
    theirs = (stock["trained"], stock["tested"])
    ours = (run.result["cost"]["train_examples"], run.result["cost"]["eval_examples"])
    if theirs != ours:
        raise click.ClickException(f"The baseline trained and tested on {theirs}, and colorfast on {ours}.")
