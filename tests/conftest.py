import os

import pytest
from hypothesis import settings

from colorfast.benchmarks.data.gqa_world import write_world
from support import REAL_SAMPLE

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


@pytest.fixture
def real_sample():
    if not REAL_SAMPLE.is_dir():
        pytest.skip(f"no sample of real GQA at {REAL_SAMPLE}; set COLORFAST_GQA_SAMPLE to use one")
    return REAL_SAMPLE
