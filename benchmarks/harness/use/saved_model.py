"""The model that a finished run tested, rebuilt from its folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from colorfast import runtime
from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.experiment import importing
from colorfast.benchmarks.harness.run.model_file import ModelFile
from colorfast.benchmarks.harness.train import snapshot
from colorfast.benchmarks.harness.train.signed_file import read_signed
from colorfast.benchmarks.harness.train.testing import logits_of, logits_of_batch
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.errors import UserError
from colorfast.hardware import choose_device
from colorfast.models.conditioned import OverFeatures
from colorfast.models.inference import fold_for_inference
from colorfast.reports import record
from colorfast.storage import exists

type RunChoice = record.Run | str | PathLike[str]

_PROBE_TOLERANCE = 0.02  # of the largest logit; enough for bfloat16 on another device
_FALLBACK = f"Its weights are in {record.WEIGHTS}."


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    run: record.Run
    file: ModelFile
    modules: UserModules
    network: nn.Module
    learned: Learned
    device: torch.device

    def logits(self, examples: Examples, rows: np.ndarray) -> Tensor:
        """[rows, the labels of `examples`], whose inputs are the scenario's own."""
        read = examples.inputs

        def inputs(rows: np.ndarray, device: torch.device) -> Any:
            x = read(rows, device)
            # A user's model may call `view` on its images.
            return x.contiguous() if self.file.has_users_model and isinstance(x, Tensor) else x

        examples = replace(examples, inputs=inputs)
        examples = examples.with_conditions() if self.file.is_conditioned else examples
        runtime.seed_globals(self.run.result["seed"], "test", self.device)
        return logits_of(self.network, examples, rows, self.run.result["settings"]["eval_batch_size"], self.device)


def load_model(run: RunChoice, *, device: str = "cpu", trust: bool = False) -> nn.Module:
    """The model as the run tested it last, in eval mode. Its outputs follow `run.description.label_names`.

    Loading it runs code from the run's folder. Unless you made that folder, it needs `trust=True`.
    """
    with opened(run, device, trust, folds=False) as saved:
        return saved.network


@contextmanager
def opened(run: RunChoice, device: str, trust: bool, *, folds: bool = True) -> Iterator[SavedModel]:
    """Inside, the user's modules are those that the run saved."""
    run = run if isinstance(run, record.Run) else record.load_run(Path(run).expanduser())
    chosen_device = choose_device(str(device))
    if not exists(run.folder / record.MODEL):
        raise UserError(
            f"{run.folder} has no {record.MODEL}. Runs keep their model since release 0.3, so run it again. {_FALLBACK}"
        )
    file: ModelFile = _read(run.folder / record.MODEL, trust)
    if file.python and file.python != sys.version_info[:2]:
        raise UserError(f"{run.folder} holds code that was compiled by Python {file.python}. Use that version.")
    modules = UserModules(file.sources, file.paths)
    with importing(modules), runtime.fast_and_repeatable(chosen_device), runtime.private_randomness(chosen_device):
        with _explaining_failure(run):
            network = _rebuild(run, file, chosen_device, trust)
            learned = snapshot.load(file.learned, {})
        if folds:
            fold_for_inference(network)
        yield SavedModel(run=run, file=file, modules=modules, network=network, learned=learned, device=chosen_device)


def _read(path: Path, trust: bool) -> Any:
    try:
        content = read_signed(path, trust=trust)
    except OSError:
        raise
    except Exception as error:  # unpickling can raise anything
        raise UserError(
            f"{path} is damaged, or from a release that this one cannot use ({error}). {_FALLBACK}"
        ) from None
    if not content:
        raise UserError(
            f"{path} was not signed by you with this COLORFAST_HOME, or is damaged. Loading it would run any code that "
            "it holds. If you trust whoever made the folder, add --trust, or trust=True in Python."
        )
    return content[1]


def _rebuild(run: record.Run, file: ModelFile, device: torch.device, trust: bool) -> nn.Module:
    if isinstance(file.model, str):
        raise UserError(f"The model of {run.folder} could not be saved ({file.model}). {_FALLBACK}")
    network = file.model.unpack(load_file(run.folder / record.WEIGHTS)).to(device).eval()
    x, task, expected = snapshot.load(file.probe, {})
    found = logits_of_batch(network, x.to(device), task, expected.shape[1], device)
    tolerance = _PROBE_TOLERANCE * expected[expected.isfinite()].abs().max().item()
    if not torch.allclose(found, expected, rtol=0, atol=tolerance):
        raise UserError(
            f"The model of {run.folder} does not answer as it did in the run. Its weights or colorfast's code have "
            "changed, or it depends on a variable outside the model. Keep such state in the model, and run again."
        )
    if not file.has_backbone:
        return network
    if isinstance(backbone := _read(run.folder / record.BACKBONE, trust), str):
        raise UserError(f"The frozen network of {run.folder} could not be saved ({backbone}). {_FALLBACK}")
    return OverFeatures(snapshot.load(backbone, {}), network).to(device).eval()


@contextmanager
def _explaining_failure(run: record.Run) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:  # the user's saved code takes part
        raise UserError(
            f"The model of {run.folder} cannot be rebuilt ({type(error).__name__}: {error}). Check that the folder is "
            f"whole, and use the versions in its {record.RESULT}. {_FALLBACK}"
        ) from None
