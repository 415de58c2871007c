"""What a strategy is billed for, in bytes and in FLOPs, and the budget."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import colorfast
from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from colorfast.models.flops import FlopCount
from support import TINY_MODEL, interrupted_and_resumed, quick_run, weights_of, write_strategy

pytestmark = pytest.mark.usefixtures("project")

EXAMPLE = 3 * 16 * 16  # values
HIDING_PLACES = {
    "deque": ("self.kept = deque(maxlen=9)", "self.kept.extend(image.clone() for image in x)", 4),
    "closure": ("kept = deque(maxlen=9); self.keep = lambda x: kept.extend(map(torch.clone, x))", "self.keep(x)", 4),
    "buffer": ("trainer.model.register_buffer('b', torch.zeros(9, 3, 16, 16))", "trainer.model.b[0] = x[0]", 4),
    "layer": ("trainer.last_layer.k = deque(maxlen=9)", "trainer.last_layer.k.extend(map(torch.clone, x))", 4),
    "trainer": ("trainer.kept = deque(maxlen=9)", "trainer.kept.extend(image.half() for image in x)", 2),
    "global": ("pass", "KEPT.extend(image.numpy().copy() for image in x)", 4),
    "bytes": ("self.kept = deque(maxlen=9)", "self.kept.extend(image.byte().numpy().tobytes() for image in x)", 1),
    "numbers": ("self.kept = deque(maxlen=9)", "self.kept.extend(x.tolist())", 8),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_hidden_examples_are_billed(world, place):
    start, keep, bytes_a_value = HIDING_PLACES[place]
    body = f"""
        def before_training(self, trainer, **kwargs):
            {start}
        def before_backward(self, trainer, **kwargs):
            x = trainer.mb_x
            {keep}
    """
    run = quick_run(world, write_strategy(body, top="from collections import deque\nKEPT = deque(maxlen=9)"))
    assert run.result["cost"]["memory_bytes"] == 9 * EXAMPLE * bytes_a_value


def test_what_is_dropped_before_the_end_is_billed(world):
    body = """
        def before_training(self, trainer, **kwargs):
            self.scratch = torch.zeros(1000)
        def after_training(self, trainer, **kwargs):
            del self.scratch
    """
    assert quick_run(world, write_strategy(body)).result["cost"]["memory_bytes"] == 4000


def test_row_numbers_are_billed_as_the_examples_that_they_fetch(world):
    body = """
        def before_training(self, trainer, **kwargs):
            self.rows = np.empty(0, np.int16)
        def before_backward(self, trainer, **kwargs):
            if len(self.rows):
                trainer.fetch(self.rows)
            self.rows = np.append(self.rows, trainer.mb_rows)[-7:].astype(np.int16)
    """
    run = quick_run(world, write_strategy(body), batch_size=4, order="shuffled")
    assert run.result["cost"]["memory_bytes"] == 7 * (EXAMPLE + 1 + 2)
    assert "stored examples" in run.result["privileges"]


@pytest.mark.parametrize(("strategy", "beside_each"), [("er", 0), ("derpp", 4 * 25)])
def test_a_budget_sizes_the_memory_and_the_run_is_that_with_such_a_memory(world, strategy, beside_each):
    run = quick_run(world, strategy, budget_mb=0.02)
    memory, cost = run.result["settings"]["memory"], run.result["cost"]
    assert memory == cost["stored_examples"] == 19_800 // (EXAMPLE + 1 + beside_each)
    assert cost["memory_bytes"] <= 20_000
    assert weights_of(run) == weights_of(quick_run(world, strategy, memory=memory))
    assert quick_run(world, strategy, budget_mb=0.02, memory=5).result["cost"]["stored_examples"] == 5


@pytest.mark.parametrize("strategy", ["er+ema", "er+lwf"])
def test_a_copy_of_the_network_leaves_less_for_the_memory(world, monkeypatch, strategy):
    copy = quick_run(world, strategy, memory=0).result["cost"]["memory_bytes"]
    budget = (copy + 12.5 * (EXAMPLE + 1)) / 0.99e6
    run = interrupted_and_resumed(monkeypatch, lambda: quick_run(world, strategy, budget_mb=budget), [3])
    assert run.result["cost"]["stored_examples"] == 12


@pytest.mark.parametrize(("strategy", "settings"), [("er+ema", {}), ("ema", {}), ("er", {"memory": 30})])
def test_a_strategy_that_cannot_fit_is_refused(world, strategy, settings):
    with pytest.raises(UserError, match=r"does not fit in budget_mb=0.01: it keeps \d"):
        quick_run(world, strategy, budget_mb=0.01, **settings)


@pytest.mark.parametrize(("strategy", "budget"), [("ranpac", 0.5), ("lore", 0.05)])
def test_a_strategy_that_sizes_itself_fills_most_of_the_budget(world, strategy, budget):
    assert 0.6e6 * budget < quick_run(world, strategy, budget_mb=budget).result["cost"]["memory_bytes"] <= 1e6 * budget


def flops_of_a_step(name, examples, size, counter, fast):
    model = build_classifier(name, classes=25, settings=ClassifierSettings(weights="random"), fast=fast)
    with counter:
        model(torch.rand(examples, 3, size, size)).sum().backward()
    return counter


def test_short_cuts_are_counted_as_the_direct_convolutions():
    plain = flops_of_a_step("resnet18", 8, 32, FlopCounterMode(display=False), fast=False).get_total_flops()
    assert flops_of_a_step("resnet18", 8, 32, FlopCount(), fast=True).total == plain


def test_a_runs_flops_are_those_of_its_examples_and_counting_changes_nothing(world):
    for_two = flops_of_a_step(TINY_MODEL, 2, 16, FlopCounterMode(display=False), fast=False).get_total_flops()
    run, uncounted = (quick_run(world, "naive", batch_size=3, count_flops=how) for how in ("sampled", "none"))
    assert run.result["cost"]["train_flops"] == run.result["cost"]["train_examples"] * for_two // 2
    assert uncounted.result["cost"]["train_flops"] is None and weights_of(run) == weights_of(uncounted)


@pytest.mark.parametrize("strategy", ["er", "agem", "derpp", "mir", "lwf", "ewc", "finetune", "hypernet", "ranpac"])
def test_sampled_flops_are_the_exact_ones(world, strategy):
    settings = {"batch_size": 3} | ({"random_features": 16} if strategy == "ranpac" else {})
    sampled, exact = (quick_run(world, strategy, count_flops=how, **settings) for how in ("sampled", "exact"))
    assert sampled.result["cost"]["train_flops"] == exact.result["cost"]["train_flops"] > 0


def test_a_users_occasional_work_and_final_model_are_counted(world):
    body = """
        def after_update(self, trainer, **kwargs):
            if trainer.clock.train_iterations % 7 == 6:
                trainer.log("product", (torch.ones(10, 20) @ torch.ones(20, 30)).sum())
        def tested_model(self, model):
            torch.ones(5, 5) @ torch.ones(5, 5)
            return model
    """
    run, naive = (quick_run(world, name, batch_size=2, eval_points=3) for name in (write_strategy(body), "naive"))
    assert run.result["cost"]["train_flops"] - naive.result["cost"]["train_flops"] == len(run.logged) * 12_000 + 250
    assert len(run.logged) > 1


def test_a_study_tunes_on_validation_data_adds_the_histogram_and_resumes(world, tmp_path):
    settings = {"objects": 4, "novel_objects": 0, "image_size": 16, "weights": "random", "eval_points": 1}
    settings |= {"validation": 0.4, "stream_share": 1, "lr": [1e-3, 1e-2]}
    options = {"model": "resnet10t", "data": world, "settings": settings, "progress": False, "workers": 1}
    options |= {"budget_mb": 5, "trials": 2, "seeds": 2, "device": "cpu"}
    done = colorfast.study("gqa-nonstationary", ["er", "er+ema"], **options)

    assert list(done.left_out) == ["er+ema"] and not done.has_faults and done.metric == "harmonic_mean"
    assert {run.result["evaluated_on"] for run in done.trials.runs} == {"validation"}
    assert [run.result["strategy"] for run in done.trials.runs] == ["er", "er", "histogram", "histogram"]
    best = done.trials.runs[np.argmax([run.metrics["harmonic_mean"] for run in done.trials.runs[:2]])]
    results = [run.result for run in done.seeds.runs]
    assert [(own["strategy"], own["seed"]) for own in results] == [
        ("er", 0),
        ("er", 1),
        ("histogram", 0),
        ("histogram", 1),
    ]
    assert results[0]["settings"]["lr"] == best.result["settings"]["lr"]
    assert {(own["evaluated_on"], own["settings"]["budget_mb"]) for own in results} == {("test", 5)}
    page = done.report.read_text()
    assert "does not fit in budget_mb=5" in page and "Every row was allowed to keep 5 MB." in page

    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    colorfast.study("gqa-nonstationary", ["er", "er+ema"], **options)
    assert len(stamps) == 8 and stamps == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}


def small_vectors():
    random = np.random.default_rng(0)
    examples = colorfast.Examples.from_arrays(random.random((1600, 30), np.float32), random.integers(10, size=1600))
    return colorfast.ScenarioData(
        examples=examples, experiences=np.split(np.arange(1500), 3), test_sets={"test": range(1500, 1600)}
    )


@pytest.mark.parametrize("strategy", ["lore", "derpp", "las", "erace", "balanced", "mir", "agem"])
def test_a_full_memory_fits_where_the_extras_are_as_large_as_the_examples(tmp_path, strategy):
    settings = {"budget_mb": 0.1, "widths": 8, "eval_points": 1}
    run = colorfast.run(small_vectors, strategy, model="mlp", settings=settings, out=tmp_path, report=False)
    assert 90_000 < run.result["cost"]["memory_bytes"] <= 100_000
