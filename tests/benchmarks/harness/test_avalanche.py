"""Avalanche's own plugins through `run`, and its own strategies on our benchmarks."""

import re

import numpy as np
import pytest
import torch
from avalanche.logging import BaseLogger
from avalanche.models import IncrementalClassifier
from avalanche.training import AGEM, Naive, Replay, plugins
from torch import nn

from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from support import ROOT, TINY_MODEL, quick_run, tiny_mac_run, tiny_scenario

pytestmark = pytest.mark.usefixtures("recwarn")  # Avalanche calls functions that it has deprecated itself

SETTINGS = {
    "AGEMPlugin": {"patterns_per_experience": 4, "sample_size": 8},
    "EWCPlugin": {"ewc_lambda": 100},
    "GEMPlugin": {"patterns_per_experience": 4, "memory_strength": 0.5},
    "LFLPlugin": {"lambda_e": 1},
    "MIRPlugin": {"batch_size_mem": 4},
    "RARPlugin": {"batch_size_mem": 4},
    "RWalkPlugin": {"delta_t": 2},
    "SynapticIntelligencePlugin": {"si_lambda": 100},
}
STOCK = [name for name, item in vars(plugins).items() if getattr(item, "__module__", "").startswith(plugins.__name__)]
PAGE = (ROOT / "docs/avalanche.md").read_text()
TABLE = re.findall(r"(?m)^\| `(\w+)` \| (works|refused) \| (works|refused) \|", PAGE)


class Idle(plugins.SupervisedPlugin):
    pass


def test_the_documented_table_has_every_plugin():
    assert sorted(name for name, *_ in TABLE) == sorted(set(STOCK) - {"PPPloss"})


@pytest.mark.parametrize(
    ("name", "family", "outcome"),
    [(name, *pair) for name, *outcomes in TABLE for pair in zip(("gqa", "cogent"), outcomes, strict=True)],
)
def test_a_stock_plugin_changes_the_result_or_is_refused_before_training(
    world, solids, tmp_path_factory, name, family, outcome
):
    out = tmp_path_factory.getbasetemp() / "stock plugins"

    def run(strategy, **settings):
        if family == "gqa":
            return quick_run(world, strategy, out, batch_size=4, **settings)
        return tiny_mac_run(solids, out, strategy, lr=0.01, **settings)

    if outcome == "refused":
        with pytest.raises(UserError, match=f"{name} cannot run"):
            run(f"avalanche.training.plugins:{name}", **SETTINGS.get(name, {}))
        assert not list(out.glob(f"{family}*_{name}_*"))
    else:
        done = run(f"avalanche.training.plugins:{name}", **SETTINGS.get(name, {}))
        assert not np.array_equal(done.logits, run(Idle).logits) and not done.result["ineffective"]


@pytest.mark.parametrize(
    ("kind", "options", "grows"),
    [
        (Naive, {}, False),
        (Replay, {}, False),
        (AGEM, {"patterns_per_exp": 4, "sample_size": 8}, False),
        (Naive, {}, True),
    ],
)
def test_a_stock_strategy_trains_on_our_benchmark(world, kind, options, grows):
    benchmark = tiny_scenario(world, image_size=16).benchmark
    torch.manual_seed(0)
    model = build_classifier(TINY_MODEL, classes=25, settings=ClassifierSettings(weights="random", batch_norm="update"))
    if grows:
        model = nn.Sequential(nn.Flatten(), IncrementalClassifier(3 * 16 * 16))
    strategy = kind(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 2e-3),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=16,
        train_epochs=2,
        eval_mb_size=64,
        evaluator=plugins.EvaluationPlugin(loggers=BaseLogger()),
        **options,
    )
    stream = benchmark.train_stream
    x, y, _ = torch.utils.data.default_collate(list(stream[-1].dataset))
    strategy.train(stream)
    strategy.eval(benchmark.seen_stream)
    outputs = model.train()(x)
    assert outputs.shape[1] == (max(stream[-1].classes_seen_so_far) + 1 if grows else 25)
    strategy.train(stream[-1])
    assert nn.functional.cross_entropy(model.train()(x), y) < nn.functional.cross_entropy(outputs, y)
