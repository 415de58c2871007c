"""What a run's strategies keep, for checkpoints and for the finished run."""

import random
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from colorfast.benchmarks.harness.train.plugin_state import Codec
from colorfast.strategies import Trainer


def strategy_state(trainer: Trainer, modules: Mapping[str, ModuleType]) -> tuple[dict[str, Any], int]:
    """The plain form of each strategy's attributes, or of its `state_dict()`, and the bytes of its tensors."""
    states = {
        type(plugin).__name__: plugin.state_dict() if hasattr(plugin, "state_dict") else dict(vars(plugin))
        for plugin in trainer.strategies
    }
    codec = _codec(trainer, modules)
    plain = codec.encode(states, "strategy")
    size = codec.bytes
    # Other people's plugins draw from the global generators.
    generators = codec.encode([random.getstate(), np.random.get_state()], "generators")
    return {"strategies": plain, "memory": trainer.reservoir.state_dict(), "generators": generators}, size


def load_strategy_state(trainer: Trainer, modules: Mapping[str, ModuleType], state: Mapping[str, Any]) -> None:
    codec = _codec(trainer, modules)
    for plugin, own in zip(trainer.strategies, codec.decode(state["strategies"]).values(), strict=True):
        if hasattr(plugin, "state_dict"):
            plugin.load_state_dict(own)
        else:
            vars(plugin).clear()
            vars(plugin).update(own)
    trainer.reservoir.load_state_dict(state["memory"])
    for_python, for_numpy = codec.decode(state["generators"])
    random.setstate(for_python)
    np.random.set_state(for_numpy)


def _codec(trainer: Trainer, modules: Mapping[str, ModuleType]) -> Codec:
    model = trainer.model
    live: dict[str, Any] = {"trainer": trainer}
    live |= {name: getattr(trainer, name) for name in ("optimizer", "reservoir", "examples", "clock")}
    live |= {f"strategy {index}": plugin for index, plugin in enumerate(trainer.strategies)}
    for parts in (model.named_modules(), model.named_parameters(), model.named_buffers()):
        live |= {f"model.{name}": part for name, part in parts}
    return Codec(live, modules)
