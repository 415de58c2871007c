"""A frozen network's features of every example, computed once for all runs."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.folders import cached_folder
from colorfast.benchmarks.harness.run.model_file import write_backbone
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.code_digest import text_digest
from colorfast.devices import to_device
from colorfast.home import home
from colorfast.models.flops import FlopCount
from colorfast.models.inference import fold_for_inference
from colorfast.progress import progress_bar
from colorfast.reports.record import BACKBONE
from colorfast.runtime import seed_globals
from colorfast.settings import declared
from colorfast.storage import write_in_chunks

CHECKPOINTS = "training"  # a folder in the store for making the network. It goes when the features are done
_BATCH = 64
_FEATURES, _FLOPS = "features.bin", "flops.txt"


class Stored(NamedTuple):
    examples: Examples  # with features for inputs
    width: int
    backbone: Path  # the network's file


def stored_features(
    context: RunContext,
    data: ScenarioData,
    make_network: Callable[[RunContext, Path], nn.Module],
    *,
    module: str,
    variant: object,
) -> Stored:
    """The network may depend only on the model, the data, the code of `module`, and `variant`."""
    plan = context.plan
    experiment, scenario = plan.experiment, plan.experiment.scenario
    # Every row that some set could hold, so that tests and validation share the features.
    rows = np.flatnonzero(data.examples.groups >= 0)
    code = experiment.digests_of(module, [experiment.scenario_code, experiment.model_code])
    identity = [
        code,
        experiment.model.name,
        plan.compared(experiment.model),
        plan.compared(scenario, without=[*declared(Scenario), *(scenario.kind.split_settings() or ())]),
        data.data["fingerprint"],
        variant,
        sha256(rows.tobytes()).hexdigest(),
        sorted(context.inputs.digests.items()),
    ]

    def fill(context: RunContext, folder: Path) -> None:
        _extract(context, make_network(context, folder), data.examples, rows, folder)
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)

    store = cached_folder(context, home() / "stores" / f"frozen-features-{text_digest(repr(identity))}", fill, code)
    features = np.asarray(np.memmap(store / _FEATURES, np.float32, "r").reshape(len(rows), -1))
    place = np.zeros(len(data.examples), int)
    place[rows] = np.arange(len(rows))
    examples = replace(
        data.examples,
        inputs=partial(_read, features, place),
        bytes_each=features[0].nbytes + 2,
        flops_each=int((store / _FLOPS).read_text()),
    )
    return Stored(examples, features.shape[1], store / BACKBONE)


@torch.no_grad()
def _extract(context: RunContext, network: nn.Module, examples: Examples, rows: np.ndarray, folder: Path) -> None:
    network.zero_grad()
    write_backbone(folder / BACKBONE, network.eval())
    fold_for_inference(network.to(context.device).eval())

    def write(chunk: Sequence[int], file: BinaryIO) -> None:
        seed_globals(chunk[0], "features")  # a scenario's inputs may be random
        features = network(examples.inputs(np.array(chunk), context.device))
        file.write(features.float().cpu().numpy().tobytes())

    with progress_bar("Features", len(rows), "examples", shown=context.progress) as bar:
        list(write_in_chunks(folder / _FEATURES, rows.tolist(), _BATCH, write, bar))
    x = examples.inputs(rows[:1], context.device)
    with torch.compiler.set_stance("force_eager"), FlopCount() as count:
        network(x)
    (folder / _FLOPS).write_text(str(count.total))


def _read(features: np.ndarray, place: np.ndarray, rows: np.ndarray, device: torch.device) -> torch.Tensor:
    return to_device(features[place[rows]], device)
