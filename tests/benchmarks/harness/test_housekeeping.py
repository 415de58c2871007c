"""`runs` and `clean`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock

import colorfast
from colorfast.cli import main
from colorfast.errors import Interrupted, UserError
from support import ROOT, quick_run, stopping_at, tiny_scenario

pytestmark = pytest.mark.usefixtures("project")


def stopped_run(world, monkeypatch, seed):
    with stopping_at(monkeypatch, [2]), pytest.raises(Interrupted):
        quick_run(world, "er", seed=seed)
    [folder] = Path("runs").glob(f"*_er_*seed{seed}_*")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def as_if_made_by_other_code(path):
    path.write_text(path.read_text().replace('storage.py": "', 'storage.py": "0'))


def test_runs_lists_every_state(world, monkeypatch):
    finished = quick_run(world, "naive")
    stopped, running = (stopped_run(world, monkeypatch, seed) for seed in (1, 2))
    with pytest.raises(UserError):
        quick_run(world, "naive", lr=1e30)
    shutil.copytree(ROOT / "tests/reports/format-1", "runs/old")
    Path("runs/broken").mkdir()
    Path("runs/broken/result.json").write_text("{")
    with FileLock(running / "lock"):
        table = colorfast.list_runs("runs").set_index("folder")
        output = CliRunner().invoke(main, ["runs"]).output
    assert table["state"].value_counts().to_dict() == {
        "finished": 3,
        "stopped": 1,
        "running": 1,
        "failed": 1,
        "damaged": 1,
    }
    assert table.loc[[str(stopped), str(running)], "state"].tolist() == ["stopped", "running"]
    row = table.loc[str(finished.folder)]
    assert (row["value"], row["bytes"]) == (finished.headline, sum(map(len, contents(finished.folder).values())))
    assert f"seen {100 * finished.headline:.1f}" in output and "Lower the learning rate" in output


def test_clean_shows_first_and_removes_only_what_is_outdated_and_unused(world, own_home, monkeypatch):
    finished = quick_run(world, "naive")
    resumable, outdated, running = (stopped_run(world, monkeypatch, seed) for seed in (1, 2, 3))
    [current] = own_home.glob("stores/*/")
    tiny_scenario(world, image_size=230)
    [old] = set(own_home.glob("stores/*/")) - {current}
    for path in (outdated / "start.json", running / "start.json", old.with_name(f"{old.name}.used")):
        as_if_made_by_other_code(path)
    (own_home / "stores/my own folder").mkdir()
    kept = contents(finished.folder) | contents(resumable) | contents(world) | contents(current)

    with FileLock(running / "lock"):
        assert [item.path for item in colorfast.removable()] == [outdated / "checkpoint.pt"], (
            "this process uses both stores"
        )
        shutil.rmtree(own_home / "in-use")
        shown = CliRunner().invoke(main, ["clean"]).output
        assert str(old) in shown and "Nothing was removed" in shown and old.exists()
        assert "Freed" in CliRunner().invoke(main, ["clean", "--yes"]).output
        assert not old.exists() and not (outdated / "checkpoint.pt").exists() and (running / "checkpoint.pt").exists()
    assert all(path.read_bytes() == content for path, content in kept.items())

    os.utime(current.with_name(f"{current.name}.used"), (0, 0))
    items = [item for item in colorfast.removable() if item.path.is_dir()]
    assert [item.path for item in items] == [current]
    (own_home / "in-use").mkdir()
    (own_home / "in-use/another-machine 1").write_text(f"{current}\0")
    assert not colorfast.clean(items) and json.loads((current / "store.json").read_bytes())


def test_clean_frees_the_caches_of_an_earlier_release(own_home):
    files = [
        "stores/gqa-82aa/pixels.bin",
        "stores/gqa-82aa.lock",
        "first-phases/cogent_smac/finished.pt",
        "downloads/a.zip",
    ]
    for name in files:
        (own_home / name).parent.mkdir(parents=True, exist_ok=True)
        (own_home / name).write_text("12345")
    assert [(item.path.name, item.bytes) for item in colorfast.clean(colorfast.removable())] == [
        ("cogent_smac", 5),
        ("gqa-82aa", 5),
    ]
    assert not list(own_home.glob("*/*/")) and (own_home / "downloads/a.zip").exists()
