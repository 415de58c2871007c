import os
import shutil

import pytest
import torch
from hypothesis import settings

from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa.world import write_world
from support import REAL_SAMPLES

# Tests run in several processes, so each takes one core. Those that it starts inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    os.environ["COLORFAST_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("COLORFAST_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A small copy of the built-in world."""
    folder = tmp_path_factory.mktemp("world")
    write_world(folder, train_images=150, val_images=100)
    return folder


@pytest.fixture(scope="session")
def solids(tmp_path_factory):
    """Small copies of the built-in CLEVR and CoGenT worlds, in the folders `clevr` and `cogent`."""
    folder, images = tmp_path_factory.mktemp("solids"), {"train": 20, "val": 6, "trainA": 30, "valA": 8, "valB": 25}
    for name in ("clevr", "cogent"):
        clevr_world.write_world(name, folder / name, images, progress=False)
    return folder


@pytest.fixture
def cogent_copy(solids, tmp_path):
    return shutil.copytree(solids / "cogent", tmp_path / "copy")


@pytest.fixture
def real_samples():
    if not REAL_SAMPLES.is_dir():
        pytest.skip(f"no samples of real data at {REAL_SAMPLES}; set COLORFAST_SAMPLES to use some")
    return REAL_SAMPLES


@pytest.fixture
def real_sample(real_samples):
    return real_samples / "gqa"
