"""The network that a run starts from."""

from pathlib import Path
from traceback import extract_tb

import numpy as np
from avalanche.models import DynamicModule
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from colorfast.benchmarks.harness.identity.libraries import is_installed
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.train.snapshot import clone
from colorfast.benchmarks.harness.train.testing import check_logits
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.errors import UserError
from colorfast.models.base import ModelRequest
from colorfast.runtime import CPU, seed_globals
from colorfast.strategies.core.augmentation import check_images, transform_names

_SAMPLE_ROWS = 4


def build_network(plan: Plan, data: ScenarioData, seed: int) -> nn.Module:
    part, classes = plan.experiment.model, len(data.examples.label_names)
    seed_globals(seed, "sample")
    sample = data.examples.inputs(np.sort(data.train_stream[0][:_SAMPLE_ROWS]), CPU)
    check_images(transform_names(plan.stream_settings().augment), sample)
    sizes = dict(data.input_sizes)
    if isinstance(sample, Tensor):
        sizes["input_shape"] = tuple(sample.shape[1:])
        if sample.ndim == 4 and sample.shape[2] == sample.shape[3]:
            sizes["image_size"] = sample.shape[3]
    seed_globals(seed, "model")
    model = part.build(plan.values_of(part), ModelRequest(classes, seed, sample, sizes))
    if not part.is_built_in:
        _check_outputs(model, sample, classes, part.name)
    return model


def _check_outputs(model: nn.Module, sample: Tensor, classes: int, name: str) -> None:
    if not any(True for _ in model.parameters()):
        raise UserError(f"The model {name} has no parameters, so there is nothing to train.")
    if any(isinstance(layer, DynamicModule) for layer in model.modules()):
        return  # its outputs grow with the stream
    # Lazy layers get their sizes from a first pass. Any other model is left untouched.
    tried = model if any(map(is_lazy, model.parameters())) else clone(model, {})
    try:
        output = tried.eval()(sample)
    except RuntimeError as error:
        if not isinstance(sample, Tensor):
            raise
        frames = [frame for frame in extract_tb(error.__traceback__)[1:] if not is_installed(frame.filename)]
        place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        raise UserError(
            f"The model {name} failed{place} on this scenario's inputs, which are {list(sample.shape)}: {error}. "
            "Give its constructor the argument `input_shape`, and size its layers by that."
        ) from None
    check_logits(output, len(sample), classes, may_be_fewer=False)
