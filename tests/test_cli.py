import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from support import ROOT, TINY, TINY_MODEL

RUN = ["run", "--scenario", "gqa-nonstationary", "--strategy", "agem"]
TINY_RUN = [*RUN, "--model", TINY_MODEL, *(f"--set={name}={value}" for name, value in TINY.items())]


def cli(*arguments, python=(), **environment):
    command = [sys.executable, *python, ROOT / "cli.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_run_names_its_data_shows_progress_and_prints_no_warning(world, tmp_path):
    done = cli(*TINY_RUN, "--data", world, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == lines[-1] and lines[0].startswith("Data: builtin")
    [folder] = tmp_path.glob("gqa*")
    result = colorfast.load_run(folder).result
    assert ["all", "crops", *(f"{100 * result['metrics'][s]:.1f}" for s in result["test_sets"])] in map(
        str.split, lines
    )
    assert "Training: 100%" in done.stderr
    assert all(line.startswith(("Training:", "Preparing:")) for line in done.stderr.splitlines() if line)


def test_missing_pretrained_weights_stop_the_run(world, tmp_path):
    empty_cache = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = cli(*RUN, "--data", world, "--out", tmp_path / "runs", **empty_cache)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "--set weights=PATH" in done.stderr and "--set weights=random" in done.stderr
    assert not list(tmp_path.glob("runs/*"))


def test_help_imports_nothing_heavy():
    done = cli("run", "--help", python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"torch", "pandas", "numpy", "avalanche"}


def test_list_shows_names_settings_and_defaults():
    output = CliRunner().invoke(main, ["list"]).output
    for expected in (
        "gqa-stationary",
        "agem",
        "resnet34",
        "memory=100",
        "lr=5e-05",
        "epochs=5",
        "world: image_size=32",
        "smac",
        "finetune_epochs=10",
    ):
        assert expected in output


def test_data_prepare_then_info(world, own_home):
    assert CliRunner().invoke(main, ["data", "prepare", "--data", str(world)]).exit_code == 0
    output = CliRunner().invoke(main, ["data", "info", "--set", "objects=4"]).output
    for expected in ("coloured box   250", "Trained objects (4)", "no colour", "novel_combination"):
        assert expected in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "lr"], "not KEY=VALUE"),
        (["--set", "epochs=1", "--set", "epochs=2"], "given twice"),
        (["--set", "memory=-1"], "memory cannot be '-1'"),
        (["--data", "nowhere"], "does not exist"),
        (["--out", __file__], "Check the path"),
    ],
)
def test_bad_input_is_one_message_and_a_failing_exit(world, tmp_path, arguments, message):
    out = [] if "--out" in arguments else ["--out", str(tmp_path)]
    done = CliRunner().invoke(main, [*TINY_RUN, "--data", str(world), *out, *arguments])
    assert isinstance(done.exception, SystemExit) and done.exit_code != 0
    assert message in done.stderr and done.stderr.count("Error") == 1
