"""What can be tested of the GPU's path without one."""

import traceback
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import colorfast
from colorfast.errors import UserError
from colorfast.models import (
    ClassifierSettings,
    Conditioned,
    ConditionedHead,
    Embeddings,
    SmacSettings,
    build_classifier,
    build_mac,
)
from colorfast.models.hypernetwork import hypernetwork_over
from colorfast.strategies import STRATEGIES, Strategy
from colorfast.strategies.core.effects import EffectWatch
from colorfast.strategies.core.optimizer import Adam
from support import TINY_MODEL, relative_error, tiny_mac_run, tiny_mac_scenario, tiny_run, tiny_scenario, train

META = torch.device("meta")  # it holds shapes and no values, so any read raises


class Waits(TorchDispatchMode):
    """Notes where a tensor of the host's reaches the device other than by `to_device`, as that would wait for it."""

    def __init__(self):
        super().__init__()
        self.places = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        from_host = any(torch.is_tensor(own) and own.is_cpu and own.ndim for own in tree_leaves(args))
        if from_host and any(torch.is_tensor(own) and own.is_meta for own in tree_leaves(result)):
            callers = [frame.name for frame in traceback.extract_stack()]
            self.places += [(function, callers[-12:])] * ("to_device" not in callers)
        return result


class Watch(Strategy):
    def before_training(self, trainer, **kwargs):
        self.waits = Waits()

    def before_training_epoch(self, trainer, **kwargs):
        self.waits.__enter__()

    def after_training_epoch(self, trainer, **kwargs):
        self.waits.__exit__(None, None, None)


def waits_in_steps(monkeypatch, scenario, model, strategy):
    monkeypatch.setattr(Adam, "step", lambda self: None)  # the fused kernel has no meta form
    # It reads the device until it has seen each plugin change something. These are the steps after that.
    monkeypatch.setattr(EffectWatch, "call", lambda self, plugin, name, hook, trainer: hook(trainer))
    trainer = train(scenario, strategy, watch := Watch(), model=strategy.adapt(model), device=META)
    assert trainer.examples_trained > 8
    return watch.waits.places


@pytest.fixture(scope="module")
def crops(world):
    scenario = tiny_scenario(world, image_size=16)
    return replace(scenario, experiences=[rows[:8] for rows in scenario.experiences[:2]])


def classifier(name=TINY_MODEL, **settings):
    return build_classifier(
        name, classes=25, settings=ClassifierSettings(weights="random", **settings), fast=True, image_size=16
    )


@pytest.mark.parametrize("name", [name for name in STRATEGIES if name not in ("gss", "hypernet", "offline")])
def test_no_step_on_crops_waits_for_the_device(crops, name, monkeypatch):
    settings = {"mir": {"replay_size": 2}, "finetune": {"finetune_epochs": 1}, "lore": {"adviser": False}}.get(name, {})
    model = classifier("test_vit" if name == "l2p" else TINY_MODEL)
    assert not waits_in_steps(monkeypatch, crops, model, STRATEGIES[name](**settings))


def test_a_copy_that_waits_would_be_noticed(crops, monkeypatch):
    class Careless(Strategy):
        def before_backward(self, trainer, **kwargs):
            trainer.loss += torch.ones(1).to(trainer.device)

    assert len(waits_in_steps(monkeypatch, crops, classifier(), Careless())) == 4


@pytest.mark.parametrize("name", ["er", "agem"])
def test_no_step_of_mac_waits_for_the_device(solids, name, monkeypatch):
    scenario = tiny_mac_scenario(solids)
    scenario = replace(scenario, first_phase=None, experiences=[scenario.experiences[0][:12]])
    model = build_mac(SmacSettings(dim=8, steps=2, word_dim=4), classes=28, **scenario.input_sizes)
    assert not waits_in_steps(monkeypatch, scenario, model, STRATEGIES[name]())


def test_the_hypernetwork_does_without_grouping_on_a_device():
    torch.manual_seed(0)
    model = hypernetwork_over(ConditionedHead(Embeddings(torch.randn(3, 8)), features=6, hidden=64, classes=5), 4)
    torch.nn.init.normal_(model.generator[-1].weight, std=0.1)
    x = Conditioned(torch.randn(7, 6), torch.tensor([2, 0, 0, 1, 2, 2, 0]))
    torch.testing.assert_close(model.by_example(x.inputs, x.conditions), model(x))
    model, x = model.to(META), x.to(META)
    with Waits() as waits:
        model(x).sum().backward()
    assert not waits.places


def test_threads_gather_the_same_crops(crops):
    store, rows = crops.examples.inputs.args[0], np.arange(40)[::-1]
    assert np.array_equal(store.read(rows, 48, threads=3), store.read(rows, 48))


def test_bfloat16_rounds_the_network_and_nothing_after_it():
    x, half, whole = torch.rand(4, 3, 32, 32), classifier(bfloat16=True), classifier()
    logits = half(x)
    logits.sum().backward()
    assert {logits.dtype, *(own.grad.dtype for own in half.parameters())} == {torch.float32}
    assert 1e-4 < relative_error(logits, whole(x)) < 0.05


def test_runs_in_bfloat16_are_recorded_and_kept_apart(world, solids, tmp_path):
    for run, data in ((tiny_run, world), (tiny_mac_run, solids)):
        whole, half = (run(data, tmp_path, "agem", bfloat16=choice) for choice in (False, True))
        assert [own.result["settings"]["bfloat16"] for own in (whole, half)] == [False, True]
        assert (whole.folder / "weights.safetensors").read_bytes() != (half.folder / "weights.safetensors").read_bytes()
    assert whole.result["first_phase"]["name"] != half.result["first_phase"]["name"]
    assert "agem (bfloat16=True)" in colorfast.report(tmp_path, tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore")  # the compiler's own
def test_training_goes_through_the_compiler_and_its_failure_is_explained(world, tmp_path):
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        compiled = tiny_run(world, tmp_path, "agem", torch_compile=True)
    assert 1 <= len(graphs) <= 3, "not one for each size of batch"
    assert compiled.predictions.equals(tiny_run(world, tmp_path, "agem", winograd=False).predictions)

    torch.compiler.reset()
    with (
        torch.compiler.set_stance(force_backend=lambda *_: 1 / 0),
        pytest.raises(UserError, match="leave torch_compile out"),
    ):
        tiny_run(world, tmp_path, torch_compile=True)
