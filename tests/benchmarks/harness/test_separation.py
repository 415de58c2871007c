"""Tests cannot reach training, and a strategy's privileges and failures are on record."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from support import TINY_MODEL, quick_run, quick_sweep, tiny_scenario, weights_of, write_strategy

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    "register",
    ["trainer.last_layer.register_forward_hook", "trainer.last_layer.register_forward_pre_hook", "register_globally"],
)
def test_a_hook_sees_the_training_examples_only(world, register):
    top = """
    def register_globally(hook):
        only_linear = lambda *given: hook(*given) if type(given[0]) is nn.Linear else None
        nn.modules.module.register_module_forward_hook(only_linear)
    """
    body = f"""
    def before_training(self, trainer):
        self.count = 0
        {register}(self._count)
    def _count(self, layer, inputs, output=None):
        self.count += len(inputs[0])
    def before_backward(self, trainer):
        trainer.loss += self.count * trainer.mb_output.square().mean()
        trainer.log("count", self.count)
    """
    rare, often = (quick_run(world, write_strategy(body, top=top), eval_points=points) for points in (1, 5))
    assert often.logged["value"].iloc[-1] == often.result["sizes"]["train"]
    assert weights_of(rare) == weights_of(often)


def test_a_hook_that_changes_the_output_is_part_of_the_tested_model(world):
    body = """
    def before_training(self, trainer):
        trainer.last_layer.register_forward_hook(lambda layer, inputs, output: output + 99 * (torch.arange(25) == 4))
    """
    run = quick_run(world, write_strategy(body))
    assert set(run.predictions["predicted"]) == {run.description.label_names[4]}


def test_nothing_that_tested_model_does_reaches_the_training(world):
    body = """
    calls = 0
    def before_backward(self, trainer):
        draws = self.random.random() + torch.rand(()) + np.random.rand() + len(trainer.replay()[1])
        trainer.loss += (draws + self.calls) * trainer.mb_output.square().mean()
    def tested_model(self, model):
        self.calls += 1
        self.random.random(), torch.rand(()), np.random.rand(), self.trainer.replay()
        next(model.parameters()).data *= 0.9
        return model
    """
    spec = write_strategy(body, base="MemoryStrategy")
    assert weights_of(quick_run(world, spec, eval_points=1)) == weights_of(quick_run(world, spec, eval_points=5))


def test_a_strategy_can_read_no_test_example(world):
    scenario = tiny_scenario(world, objects=3, novel_objects=0, image_size=16)
    tested = np.concatenate(list(scenario.test_sets.values())).tolist()
    peek = f"def after_update(self, trainer): trainer.log('label', trainer.examples.labels[{tested}].max())"
    assert set(quick_run(world, write_strategy(peek)).logged["value"]) == {-1}
    for read in (f"fetch([{tested[0]}])", f"examples[{tested[0]}]", f"fetch([{tested[0] - len(scenario.examples)}])"):
        with pytest.raises(UserError, match="not in the training stream"):
            quick_run(world, write_strategy(f"def after_update(self, trainer): trainer.{read}"))


@pytest.mark.parametrize(
    ("body", "privilege", "unranked"),
    [
        ("def arrange(self, parts, earlier, shuffle): return [shuffle(np.concatenate(parts))]", "changed stream", True),
        ("def arrange(self, parts, earlier, shuffle): return parts[::-1]", "changed stream", True),
        ("def after_update(self, t): t.fetch(t.stream_rows[-1])", "future examples", True),
        ("def after_update(self, t): self.kept = [*getattr(self, 'kept', [])[-2:], t.mb_x]", "stored examples", False),
        ("def after_update(self, t): t.fetch(t.stream_rows[0][:1])", "stored examples", False),
    ],
)
def test_privileges_are_measured(world, body, privilege, unranked):
    result = quick_run(world, write_strategy(body)).result
    assert privilege in result["privileges"] and bool(result["unranked"]) == unranked


def test_stop_training_ends_one_experience_and_keeps_the_curves_points(world):
    one_step = "def after_update(self, t):\n    t.log('experience', t.position.experience)\n    t.stop_training()"
    assert quick_run(world, write_strategy(one_step)).logged["value"].tolist() == [0, 1, 2]

    one_pass = write_strategy("def after_training_epoch(self, trainer): trainer.stop_training()")
    stopped = quick_run(world, one_pass, epochs=5, eval_points=10, batch_size=2)
    assert weights_of(stopped) == weights_of(quick_run(world, "naive", batch_size=2))
    assert len(stopped.curves) == 11 and "several passes" not in stopped.result["privileges"]


def test_a_plugin_without_effect_is_said_to_have_none(world):
    idle = quick_run(world, write_strategy("def before_backward(self, trainer): trainer.loss += 0"))
    assert idle.result["ineffective"] == ["Own"] and weights_of(idle) == weights_of(quick_run(world, "naive"))
    assert "no effect" in colorfast.report([idle.folder], "report.html").read_text()
    assert not quick_run(world, "er+ewc", batch_size=4).result["ineffective"]


def test_a_failed_seed_is_shown_and_keeps_its_row_out_of_the_ranking(world):
    spec = write_strategy("def before_backward(self, t): t.loss *= float('nan') if t.seed == 1 else 2")
    [failure] = quick_sweep(world, [spec, "naive"], seeds=3).failures
    assert "NaN" in json.loads((failure.folder / "failure.json").read_bytes())["reason"]
    table = colorfast.results("runs")
    assert table.dropna(subset="failure")[["strategy", "seed"]].drop_duplicates().values.tolist() == [["Own", 1]]
    assert set(table.query("ranked")["strategy"]) == {"naive"}
    assert "NaN" in colorfast.report(["runs"], "report.html").read_text()


def test_a_strategys_default_has_the_consequences_of_the_same_setting(world):
    spec, settings = write_strategy("defaults = {'weights': 'random'}"), {"objects": 3, "image_size": 16}
    run = colorfast.run("gqa-nonstationary", spec, model=TINY_MODEL, data=world, settings=settings, progress=False,
                        report=False)  # fmt: skip
    assert run.result["settings"]["batch_norm"] == "update"


@pytest.mark.parametrize("option", ["--model", "--scenario"])
def test_a_repeated_option_is_refused(option):
    done = CliRunner().invoke(main, ["sweep", "--strategy=naive", "--scenario=cogent", f"{option}=a", f"{option}=b"])
    assert done.exit_code == 2 and "takes one value" in done.stderr and not Path("runs").exists()


def test_the_callers_precision_changes_no_result_and_is_restored(world):
    expected, products = quick_run(world, "naive", "expected"), torch.backends.mkldnn.matmul
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        assert weights_of(quick_run(world, "naive")) == weights_of(expected) and products.fp32_precision == "bf16"
    finally:
        products.fp32_precision = before
