"""Config files."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from support import quick_run, write_strategy

pytestmark = pytest.mark.usefixtures("project")

SWEEP = """
scenario = "gqa-nonstationary"
strategies = ["naive", "er", "agem"]
seeds = [4]

[settings]
lr = [0.1, 0.2]

[strategy_settings.er]
memory = [5, 6]
lr = 1e-3
"""


def test_a_run_is_repeated_from_its_own_file_in_any_folder(world, project, monkeypatch):
    Path("k.txt").write_text("2")
    body = """
    file: str = ""
    sizes: list[int] | None = None
    momentum: float = 0.5
    def before_backward(self, trainer): trainer.loss *= float(Path(self.file).read_text())
    """
    spec = write_strategy(body, 'my "lab"/own.py', top="from pathlib import Path")
    settings = {"file": "k.txt", "sizes": [1, 2], "clip": None, "run.momentum": 0.3}
    first = quick_run(world, f"er+{spec}", project / "runs", seed=3, **settings)
    monkeypatch.chdir(first.folder)
    again = colorfast.run(**colorfast.read_config("config.toml"), out=project / "again", progress=False, report=False)
    assert again.result["identity"] == first.result["identity"]
    [planned] = colorfast.sweep(**colorfast.read_config("config.toml", "sweep"), dry_run=True).outcomes
    assert (planned.plan.seed, planned.plan.compared_settings) == (3, first.result["identity"]["settings"])


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            [],
            [
                "naive 4 lr=0.1",
                "naive 4 lr=0.2",
                "er 4 lr=0.001 memory=5",
                "er 4 lr=0.001 memory=6",
                "agem 4 lr=0.1",
                "agem 4 lr=0.2",
            ],
        ),
        (["--strategy=er", "--set=lr=0.5", "--seeds=1"], ["er 0 lr=0.5 memory=5", "er 0 lr=0.5 memory=6"]),
    ],
)
def test_a_sweep_has_settings_for_each_strategy_and_what_is_typed_wins(typed, expected):
    Path("sweep.toml").write_bytes(SWEEP.replace("\n", "\r\n").encode("utf-8-sig"))
    done = CliRunner().invoke(main, ["sweep", "--config=sweep.toml", "--dry-run", *typed])
    lines = [line.replace("on gqa-nonstationary, resnet34, seed ", "") for line in done.output.splitlines()[:-1]]
    assert [line.replace(",", "") for line in lines] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "sedes =", "Did you mean 'seeds'"),
        ("[4]", '"four"', "seeds cannot be"),
        ("settings.er]", "settings.err]", "Did you mean 'er'"),
        ("settings.er]", "settings.naive]", "Unknown setting 'memory'"),
        ("scenario =", "scenario:", "is not TOML"),
        ('scenario = "gqa-nonstationary"', "", "must name a scenario"),
    ],
)
def test_a_mistake_is_explained(old, new, message):
    Path("sweep.toml").write_text(SWEEP.replace(old, new))
    with pytest.raises(UserError, match=message):
        colorfast.sweep(**colorfast.read_config("sweep.toml", "sweep"), dry_run=True)
