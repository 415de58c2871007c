"""From a plan to the model, the plugins and the stream that its strategy trains with."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.harness.identity.inputs import paused
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.first_phase import load_first_phase
from colorfast.benchmarks.harness.train.kept import bytes_in
from colorfast.benchmarks.harness.train.phase import Learner
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.errors import UserError
from colorfast.runtime import seed_globals
from colorfast.seeding import generator
from colorfast.strategies.core.base import Strategy
from colorfast.strategies.core.stock_plugins import mended, model_for, refusal_on_stream


class Prepared(NamedTuple):
    learner: Learner
    data: ScenarioData  # with the stream as the strategy arranged it
    first_phase: dict[str, Any]
    has_changed_stream: bool
    is_told_conditions: bool


def prepare(context: RunContext, data: ScenarioData, model: nn.Module) -> Prepared:
    plan = context.plan
    if data.first_phase and data.experiences:
        # Settings that do not fit are refused before the long first phase, by plugins that nothing else sees.
        with paused():
            _checked_plugins(plan, data, model)
    first_phase = load_first_phase(context, data, model) if data.first_phase else {}
    plugins = _checked_plugins(plan, data, model) if data.experiences else []

    model_bytes = bytes_in(model)
    seed_globals(plan.seed, "adapt")
    stream, random = [rows.copy() for rows in data.experiences], generator(plan.seed, "arrange")
    earlier = joined([data.first_phase.rows] if data.first_phase else [])
    for plugin in plugins:
        if isinstance(plugin, Strategy):
            stream = plugin.arrange(stream, earlier.copy(), lambda rows: data.shuffle(rows, random))
            stream = _checked_stream(stream, data, type(plugin).__name__)
            model = plugin.adapt(model)
            if not isinstance(model, nn.Module):
                raise UserError(f"{type(plugin).__name__}.adapt must return the nn.Module to train.")
        else:
            model = model_for(plugin, model, len(data.examples.label_names))
            _use_plain_layout(model)
    is_same = len(stream) == len(data.experiences) and all(map(np.array_equal, stream, data.experiences, strict=True))
    is_told = plan.is_conditioned
    arranged = replace(data, experiences=stream, examples=data.examples.with_conditions() if is_told else data.examples)
    learner = Learner(model, plugins, first_phase.get("optimizer_state", {}), model_bytes)
    return Prepared(learner, arranged, first_phase, not is_same, is_told and data.examples.conditions is not None)


def _checked_plugins(plan: Plan, data: ScenarioData, model: nn.Module) -> list[Any]:
    seed_globals(plan.seed, "strategy")
    plugins = []
    for part in plan.experiment.strategy.parts:
        plugin = part.call(plan.values_of(part), **({"model": model} if part.takes("model") else {}))
        if isinstance(plugin, Strategy):
            plugin.request = plan.request_for(part)
            plugin.check(model)
        elif reason := refusal_on_stream(plugin, data.train_stream, plan.stream_settings()):
            raise UserError(f"{part.name} cannot run like this: {reason}.")
        plugins.append(mended(plugin))
    return plugins


def _checked_stream(stream: Any, data: ScenarioData, strategy: str) -> list[np.ndarray]:
    experiences = [np.asarray(rows) for rows in stream or ()]
    is_well_formed = experiences and all(
        rows.ndim == 1 and len(rows) and rows.dtype.kind in "iu" for rows in experiences
    )
    if not is_well_formed or not np.isin(joined(experiences), joined(data.train_stream)).all():
        raise UserError(
            f"{strategy}.arrange must return a list of experiences, each with at least one row, and with no rows but "
            "those that it was given."
        )
    return [rows.astype(np.int64) for rows in experiences]


def _use_plain_layout(model: nn.Module) -> None:
    """Avalanche's plugins call `view` on weights and gradients, which fails on channels-last ones."""
    for parameter in model.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
