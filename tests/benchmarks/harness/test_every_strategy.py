"""What must hold for each built-in strategy, on both families of scenario."""

import numpy as np
import pytest

import colorfast
import support
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.errors import UserError
from colorfast.strategies import STRATEGIES, GDumb, Trainer
from support import assert_answers_as_recorded, interrupted_and_resumed, quick_run, same_files, tiny_mac_run

ONLINE = [name for name in STRATEGIES if name not in ("offline", "finetune", "naive", "er", "agem")]
SMALL = {name: {"memory": 6} if hasattr(kind, "memory") else {} for name, kind in STRATEGIES.items()}
SMALL["ranpac"] |= {"random_features": 32}
SMALL["gdumb"] |= {"gdumb_passes": 2}
SMALL["rar"] |= {"updates_per_batch": 2}
NEED_PIXELS = ("palette", "histogram", "rar", "l2p")


@pytest.fixture(autouse=True)
def for_strategies_that_differ(monkeypatch, request):
    match request.getfixturevalue("strategy"):
        case "l2p":
            monkeypatch.setattr(support, "TINY_MODEL", "test_vit")
        case "gdumb":  # runs are stopped in the optimiser's step, which it skips. With no gradient this moves nothing
            monkeypatch.setattr(GDumb, "after_training_iteration", lambda self, trainer: trainer.optimizer_step())


@pytest.mark.parametrize("strategy", ONLINE)
def test_on_gqa_it_never_looks_ahead_and_neither_tests_nor_interruptions_change_it(
    world, tmp_path, monkeypatch, strategy
):
    trainers, arrived, start, batch = [], set(), Trainer.train, Examples.batch

    def watched_batch(self, rows, device):
        arrived.update(trainers[-1].mb_rows)
        assert arrived >= set(rows)
        return batch(self, rows, device)

    monkeypatch.setattr(Trainer, "train", lambda self, stream: trainers.append(self) or start(self, stream))
    monkeypatch.setattr(Examples, "batch", watched_batch)
    settings = SMALL[strategy] | {"batch_size": 4}
    whole = quick_run(world, strategy, tmp_path / "whole", **settings)
    assert whole.result["cost"]["train_examples"] == len(arrived)

    resumed = interrupted_and_resumed(
        monkeypatch, lambda: quick_run(world, strategy, tmp_path / "parts", eval_points=4, **settings), [2, 7]
    )
    assert same_files(whole, resumed, ["weights.safetensors", "predictions.csv"])
    assert_answers_as_recorded(resumed, world)


@pytest.mark.parametrize("strategy", [name for name in ONLINE if name not in NEED_PIXELS])
def test_on_cogent_it_starts_from_the_shared_first_phase_does_something_and_resumes(
    solids, tmp_path, monkeypatch, strategy
):
    naive = tiny_mac_run(solids, tmp_path, "naive", lr=0.01)
    whole = tiny_mac_run(solids, tmp_path / "whole", strategy, lr=0.01, **SMALL[strategy])
    assert [whole.metrics[name] for name in ("a_before", "b_before")] == [naive.metrics[f"{s}_before"] for s in "ab"]
    assert not same_files(whole, naive, ["weights.safetensors"])
    resumed = interrupted_and_resumed(
        monkeypatch, lambda: tiny_mac_run(solids, tmp_path / "parts", strategy, lr=0.01, **SMALL[strategy]), [1, 2]
    )
    assert same_files(whole, resumed)
    assert_answers_as_recorded(resumed, solids)
    if strategy in ("hypernet", "slda", "ncm", "ranpac", "fecam"):  # their heads are over the first phase's network
        example = whole.predictions["example"][0]
        assert np.allclose(colorfast.attention(whole, example, progress=False)[0].on_words.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("scenario", "strategy", "settings", "reason"),
    [
        ("gqa-stationary", "hypernet", {}, "none comes after another"),
        ("clevr", "hypernet", {}, "none comes after another"),
        ("gqa-nonstationary", "hypernet+offline", {}, "none comes after another"),
        ("gqa-nonstationary", "hypernet", {"features": "none"}, "frozen features"),
        ("gqa-nonstationary", "slda+ema", {}, "Run it alone"),
        ("gqa-nonstationary", "slda", {"features": "imagenet"}, "freezes the network itself"),
        ("gqa-nonstationary", "palette", {"features": "imagenet"}, "pixels"),
        *(("cogent", strategy, {}, "pixels") for strategy in NEED_PIXELS),
        ("gqa-nonstationary", "histogram+ema", {}, "Run it alone"),
        ("gqa-nonstationary", "fecam+er", {}, "Run it alone"),
        ("gqa-nonstationary", "ranpac", {"features": "imagenet"}, "freezes the network itself"),
        ("gqa-nonstationary", "erace+las", {}, "replaces the loss"),
        ("gqa-nonstationary", "l2p", {"top_prompts": 11}, "Raise pool_size"),
        ("gqa-nonstationary", "gdumb+ema", {}, "Run it alone"),
        ("gqa-nonstationary", "gdumb", {"memory": 0}, "only from its memory"),
        ("gqa-nonstationary", "gdumb", {"epochs": 2}, "gdumb_passes"),
        ("gqa-nonstationary", "gdumb", {"schedule": "cosine"}, "its own schedule"),
    ],
)
def test_a_senseless_run_is_refused_before_any_work(tmp_path, own_home, scenario, strategy, settings, reason):
    with pytest.raises(UserError, match=reason):
        colorfast.run(scenario, strategy, settings=settings, out=tmp_path / "runs")
    assert not list(tmp_path.iterdir())
