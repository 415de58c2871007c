import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from support import ROOT, TINY, TINY_MODEL

PACKAGES = ["benchmarks", "models", "reports", "strategies"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    untracked = shutil.ignore_patterns(".*", "colorfast", "runs", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", ignore=untracked)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(build, check=True, capture_output=True, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_under_one_name(wheel):
    files = [*ROOT.glob("*.py"), ROOT / "py.typed", *(f for name in PACKAGES for f in (ROOT / name).rglob("*.*"))]
    expected = {f"colorfast/{file.relative_to(ROOT).as_posix()}" for file in files if file.suffix != ".pyc"}
    assert {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_beside_a_users_own_modules(wheel, world, tmp_path):
    ZipFile(wheel).extractall(tmp_path / "site")
    for name in [*PACKAGES, "settings", "errors"]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    code = (
        "import colorfast; print(colorfast.__file__); "
        f"colorfast.run('gqa-stationary', 'er', model={TINY_MODEL!r}, data={str(world)!r}, settings={TINY!r})"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1
