import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

import colorfast
from colorfast.benchmarks.scenarios.clevr.metrics import phase_metrics
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.studies.baselines.literal_mac import LiteralMac, renamed
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.models import SmacSettings, build_mac
from colorfast.seeding import generator
from colorfast.settings import build
from support import (
    TINY_FEATURES,
    TINY_MAC,
    interrupted_and_resumed,
    records,
    rewrite,
    same_files,
    tiny_mac_run,
    tiny_mac_scenario,
    tiny_run,
)

CPU = torch.device("cpu")


def weights(run):
    return load_file(run.folder / "weights.safetensors")


@pytest.fixture(scope="module")
def run(solids, tmp_path_factory):
    return tiny_mac_run(solids, tmp_path_factory.mktemp("runs"), lr=0.01)


@pytest.fixture
def fetched(monkeypatch):
    """Every batch of rows that is trained on."""
    batches, batch = [], Examples.batch
    monkeypatch.setattr(Examples, "batch", lambda self, rows, device: batches.append(rows) or batch(self, rows, device))
    return batches


@pytest.mark.parametrize("strategy", ["naive", "finetune"])
def test_both_phases_equal_a_plain_loop_on_the_literal_model(solids, tmp_path, strategy):
    run = tiny_mac_run(solids, tmp_path, strategy, dropout=0, lr=1e-3, finetune_lr=3e-3, clip=0.01)
    scenario, settings = tiny_mac_scenario(solids), build(SmacSettings, run.result["settings"])
    sizes = {"classes": 28, **scenario.input_sizes}
    model = LiteralMac.like(build_mac(settings, **sizes), settings, **sizes)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def logits(rows):
        x = scenario.examples.inputs(rows, CPU)
        return model(x.features[x.image_of], x.words, x.lengths)

    for phase, (moment, rows) in enumerate([("before", scenario.first_phase.rows), ("after", *scenario.experiences)]):
        for order in (rows, scenario.shuffle(rows, generator(0, f"experience {phase}, pass 1"))):
            for batch in np.split(order, range(32, len(order), 32)):
                optimizer.zero_grad()
                cross_entropy(logits(batch), torch.from_numpy(scenario.examples.labels[batch])).backward()
                for parameter in model.parameters():
                    parameter.grad.clamp_(-0.01, 0.01)
                optimizer.step()
        for name, tested in scenario.test_sets.items():
            right = logits(tested).argmax(1).numpy() == scenario.examples.labels[tested]
            assert run.metrics[f"{name}_{moment}"] == pytest.approx(right.mean())
        if strategy == "finetune":
            optimizer = torch.optim.Adam(model.parameters())
        optimizer.param_groups[0]["lr"] = 3e-3

    ours, plain = renamed(weights(run), settings.dim), dict(model.state_dict())
    del ours["W_I.bias"], plain["W_I.bias"]  # its gradient is zero, so the plain loop's Adam follows rounding errors
    torch.testing.assert_close(ours, plain, rtol=0, atol=5e-4)  # one step moves a weight by up to 3e-3


def test_the_record(run, solids):
    result, metrics, predictions = run.result, run.metrics, run.predictions
    sizes = {"first_phase": 270, "train": 50, "a_before": 80, "a_after": 80, "b_before": 200, "b_after": 200}
    assert result["sizes"].items() >= sizes.items()
    assert (result["cost"]["train_examples"], result["first_phase"]["cost"]["train_examples"]) == (100, 540)
    assert metrics == phase_metrics(run.counts, ["a", "b"], ["a", "b"])
    assert (run.first_phase_curve.index.tolist(), run.curves.index.tolist()) == ([0, 270, 540], [0, 50, 100])

    function = {r["question_index"]: r["program"][-1]["function"] for r in records(solids, "valB")}
    b = predictions.query("test_set == 'b'").assign(right=lambda table: table["label"] == table["predicted"])
    counting = [function[int(example.partition("/")[2])] == "count" for example in b["example"]]
    assert metrics["b_after"] == pytest.approx(b["right"].mean()) and metrics["b_after"] > 0
    assert metrics["b_after_count"] == pytest.approx(b["right"][counting].mean())
    assert metrics["b_after_novel_pairs"] == pytest.approx(b.query("pairs == 'novel'")["right"].mean())


def test_all_strategies_share_one_first_phase_and_train_on_what_they_may(solids, tmp_path, own_home, fetched):
    scenario = tiny_mac_scenario(solids)
    first, second = set(scenario.first_phase.rows), set(scenario.experiences[0])
    befores = set()
    for number, strategy in enumerate(["naive", "finetune", "er", "agem", "offline"]):
        fetched.clear()
        run = tiny_mac_run(solids, tmp_path, strategy, **({"memory": 9} if strategy in ("er", "agem") else {}))
        rows = set(np.concatenate(fetched))
        assert second <= rows <= first | second
        replayed = len(rows & first)
        assert (
            replayed == 270 if number == 0 or strategy == "offline" else (0 < replayed <= 9) == (strategy != "finetune")
        )
        befores.add((run.metrics["a_before"], run.metrics["b_before"], run.result["first_phase"]["name"]))
    assert len(befores) == len(list(own_home.glob("first-phases/*/"))) == 1


def test_a_first_phase_is_shared_exactly_when_it_is_the_same(solids, cogent_copy, tmp_path):
    def name(data=solids, **options):
        return tiny_mac_run(data, tmp_path, **{"epochs": 1} | options).result["first_phase"]["name"]

    later = {
        "finetune_lr": 0.1,
        "finetune_share": 0.4,
        "evaluate_on": "validation",
        "eval_points": 1,
        "frozen": "input",
    }
    rewrite(cogent_copy, "valB", lambda found: [r | {"question": "Wholly new words"} for r in found])
    assert name() == name(**later) == name(cogent_copy)
    assert name(scenario="clevr") == name(scenario="clevr-to-cogent") == name(solids / "clevr", scenario="clevr")

    rewrite(cogent_copy, "trainA", lambda found: found[1:])
    changes = [{"seed": 1}, {"model": "mac"}, {"lr": 0.02}, {"image_group": 2}, {"split_seed": 1}, {"dropout": 0}]
    names = [name(), name(cogent_copy), name(scenario="clevr"), *(name(**change) for change in changes)]
    assert len(set(names)) == len(names)


def test_reusing_a_first_phase_changes_nothing(solids, tmp_path, own_home):
    assert same_files(*(tiny_mac_run(solids, tmp_path / name, "agem") for name in ("trained", "reused")))


def test_a_run_resumed_in_either_phase_equals_an_uninterrupted_one(solids, tmp_path, own_home, monkeypatch):
    whole = tiny_mac_run(solids, tmp_path / "whole", "er", memory=9)
    shutil.rmtree(own_home / "first-phases")
    stops = [4, 9, 18, 19, 21, 22]  # 18 steps, then 4
    resumed = interrupted_and_resumed(monkeypatch, lambda: tiny_mac_run(solids, tmp_path, "er", memory=9), stops)
    assert same_files(whole, resumed)


def test_clevr_has_one_phase_whatever_the_strategy(solids, tmp_path):
    naive, offline = (tiny_mac_run(solids, tmp_path, strategy, "clevr") for strategy in ("naive", "offline"))
    transfer = tiny_mac_run(solids, tmp_path, "naive", "clevr-to-cogent")
    assert same_files(naive, offline) and offline.result["privileges"] == []
    assert naive.metrics["clevr"] == naive.metrics["clevr_before"] == transfer.metrics["clevr_before"]
    assert naive.metrics["a_after"] is naive.metrics["forgetting"] is None
    assert (naive.result["sizes"]["train"], naive.result["cost"]["train_examples"]) == (180, 360)


def test_questions_without_programs_or_validation_data_still_run(cogent_copy, tmp_path):
    for split in ("trainA", "valA", "valB"):
        rewrite(cogent_copy, split, lambda found: [r | {"program": None} for r in found])
    run = tiny_mac_run(cogent_copy, tmp_path, validation=0)
    assert run.metrics["b_after"] is not None and run.metrics["b_after_seen_pairs"] is None
    assert run.first_phase_curve.empty and set(run.counts["group"]) == {"unknown"}


def test_attention_is_the_final_models(run, solids):
    chosen = run.predictions.iloc[[3, 200]]
    found = colorfast.attention(run.folder, list(chosen["example"]), progress=False)
    scenario, settings = tiny_mac_scenario(solids), build(SmacSettings, run.result["settings"])
    literal = LiteralMac(settings, classes=28, **scenario.input_sizes).eval()
    literal.load_state_dict(renamed(weights(run), settings.dim))
    rows = np.concatenate(list(scenario.test_sets.values()))[[3, 200]]
    for shown, saved, row in zip(found, chosen.itertuples(), rows, strict=True):
        x, _ = scenario.examples[row]
        literal(x.features, x.words, x.lengths)
        assert (shown.label, shown.predicted, shown.image.size) == (saved.label, saved.predicted, (112, 112))
        np.testing.assert_allclose(shown.on_words, torch.cat(literal.word_attention), atol=1e-5)
        np.testing.assert_allclose(shown.on_image, torch.cat(literal.image_attention).view(2, 2, 2), atol=1e-5)
    assert found[0].words == records(solids, "valA")[3]["question"].lower()[:-1].split()


def test_attention_refuses_what_it_cannot_show(run, cogent_copy, world, tmp_path):
    example = run.predictions["example"][0]
    rewrite(cogent_copy, "valA", lambda found: found[:-1])
    for arguments, options, message in (
        ((run, "nothing"), {}, "was not tested"),
        ((run, example), {"data": cogent_copy}, "is not the data of"),
        ((tiny_run(world, tmp_path), example), {}, "Only mac and smac"),
    ):
        with pytest.raises(UserError, match=message):
            colorfast.attention(*arguments, **options, progress=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "resnet34"}, "takes images"),
        ({"backbone": "resnet-50"}, "Did you mean 'resnet50'"),
        ({"backbone": "test_vit"}, "has no `layer3`"),
        ({"memory_gate": True}, "Unknown setting 'memory_gate'"),
        ({"finetune_share": 0.01}, "leaves nothing"),
        ({"validation": 0.99}, "takes every one"),
        ({"frozen": "stem"}, "Unknown layer 'stem'"),
    ],
)
def test_bad_input_is_refused_before_the_first_phase(solids, tmp_path, fetched, options, message):
    with pytest.raises(UserError, match=message):
        tiny_mac_run(solids, tmp_path, seed=77, **options)
    assert not fetched and not list(tmp_path.iterdir())


@pytest.mark.parametrize("scenario", ["cogent", "clevr", "clevr-to-cogent"])
def test_the_command_runs_on_real_renders(real_samples, tmp_path, scenario):
    settings = [f"--set={name}={value}" for name, value in (TINY_FEATURES | TINY_MAC).items()]
    options = ["--scenario", scenario, "--strategy", "er", "--model", "mac", "--data", real_samples, "--out", tmp_path]
    done = CliRunner().invoke(main, ["run", *map(str, options), *settings])
    assert done.exit_code == 0, done.output
    [result] = [colorfast.load_run(folder).result for folder in tmp_path.iterdir()]
    moments = ["before"] if scenario == "clevr" else ["before", "after"]
    shown = [f"{100 * result['metrics'][f'{name}_{moment}']:.1f}" for name in result["test_sets"] for moment in moments]
    assert ["all", "questions", *shown] in map(str.split, done.stdout.splitlines())
    assert result["data"]["name"] == ("cogent" if scenario == "cogent" else "clevr+cogent")
