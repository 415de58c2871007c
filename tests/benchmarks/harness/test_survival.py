"""Signals, kills and full disks."""

import errno
import os
import resource
import signal
import zlib
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

import colorfast
from colorfast.benchmarks.data import source
from colorfast.benchmarks.data.clevr import feature_store
from colorfast.benchmarks.data.gqa import crop_store
from colorfast.benchmarks.data.images import decode_image
from colorfast.benchmarks.harness.train import checkpoint, evaluation, forecast
from colorfast.benchmarks.studies.kills import killed_and_resumed
from colorfast.errors import Interrupted, UserError
from colorfast.reports.collection import collect
from colorfast.strategies import Trainer
from support import TINY, TINY_MODEL, same_files, tiny_mac_scenario, tiny_run, tiny_scenario


def on_call(monkeypatch, owner, name, number, act):
    """Do `act` as the function is called for that time. Returns the list of calls."""
    function, calls = getattr(owner, name), []

    def watched(*args, **kwargs):
        calls.append(args)
        if len(calls) == number:
            act()
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, watched)
    return calls


@pytest.fixture(scope="module")
def whole(world, tmp_path_factory):
    return tiny_run(world, tmp_path_factory.mktemp("whole"), "agem")


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, which a run respects."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(
    ("number", "place"),
    [
        *((number, (Trainer, "backward", 7)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)),
        *((signal.SIGTERM, (evaluation, "logits_of", call)) for call in (1, 2, 3, 4, 5)),
    ],
)
def test_a_signal_saves_at_once_and_no_step_is_lost(world, whole, tmp_path, monkeypatch, number, place):
    steps = on_call(monkeypatch, Trainer, "optimizer_step", 0, None)
    on_call(monkeypatch, *place, lambda: signal.raise_signal(number))
    with pytest.raises(Interrupted):
        tiny_run(world, tmp_path, "agem")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert same_files(whole, tiny_run(world, tmp_path, "agem"))
    assert len(steps) == sum(-(-len(rows) // 4) for rows in tiny_scenario(world).experiences)


@pytest.mark.parametrize(("case", "seed"), [("hypernet", 0), ("cogent", 1)])
def test_a_run_that_is_killed_at_random_ends_as_an_uninterrupted_one(world, solids, tmp_path, case, seed):
    kills, is_same = killed_and_resumed(case, solids if case == "cogent" else world, tmp_path, seed, most=3)
    assert kills and is_same


def test_a_full_disk_loses_no_checkpoint(world, whole, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
        on_call(patch, Trainer, "backward", 5, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1])))
        try:
            with pytest.raises(OSError) as caught:
                tiny_run(world, tmp_path, "agem")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG and len(list(tmp_path.glob("*/*checkpoint*"))) == 1
    steps = on_call(monkeypatch, Trainer, "optimizer_step", 0, None)
    assert same_files(whole, tiny_run(world, tmp_path, "agem"))
    assert len(steps) == sum(-(-len(rows) // 4) for rows in tiny_scenario(world).experiences) - 4


@pytest.mark.parametrize(("module", "chunk"), [(crop_store, "_IMAGES_IN_FLIGHT"), (feature_store, "_IMAGES_AT_A_TIME")])
def test_preparing_goes_on_from_its_last_whole_chunk(world, solids, tmp_path, monkeypatch, module, chunk):
    def prepare(home):
        monkeypatch.setenv("COLORFAST_HOME", str(tmp_path / home))
        tiny_scenario(world) if module is crop_store else tiny_mac_scenario(solids)
        return {
            path.relative_to(tmp_path / home): path.read_bytes() for path in tmp_path.glob(f"{home}/stores/*/[!.]*")
        }

    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(module, chunk, 4)
    expected = prepare("whole")
    on_call(monkeypatch, module, "decode_image", 24, fail)
    with pytest.raises(OSError):
        prepare("parts")
    for path in [*tmp_path.glob("parts/stores/*.partial/*.journal"), *tmp_path.glob("parts/stores/*.partial/*.bin")]:
        path.write_bytes(path.read_bytes() + b"[12, torn")
    monkeypatch.undo()
    monkeypatch.setattr(module, chunk, 4)
    again = on_call(monkeypatch, module, "decode_image", 0, None)
    assert prepare("parts") == expected
    assert len(again) == (250 - 20 if module is crop_store else 30 - 20 + 8 + 25 + 3)


def test_curves_use_one_sample_and_the_final_test_uses_all(world, whole, tmp_path):
    run = tiny_run(world, tmp_path, "agem", curve_examples=10)
    for name in ("seen", "seen_balanced", "novel_object"):
        assert run.metrics[name] == whole.metrics[name]
    seen = (
        run.counts.query("predictor == 'model' and test_set == 'seen'").groupby(["occasion", "position"])["total"].sum()
    )
    assert (
        set(seen["curve"]) == {10} == {seen["after"].sum()} and seen["final"].item() == run.result["sizes"]["seen"] > 10
    )
    assert not collect(tmp_path)[1]


def test_a_long_run_says_how_long_and_the_estimate_changes_nothing(world, whole, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "LONG_SECONDS", 0)
    options = {"model": TINY_MODEL, "data": world, "settings": TINY, "out": tmp_path, "report": False, "device": "cpu"}
    run = colorfast.run("gqa-nonstationary", "agem", **options)
    assert "This will take about 0:00:00" in capsys.readouterr().out and same_files(run, whole)


def test_a_run_that_cannot_fit_is_refused(world, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=20e6))
    tiny_run(world, tmp_path)
    with pytest.raises(UserError, match="Lower batch_size or image_size"):
        tiny_run(world, tmp_path, image_size=224, batch_size=64)


def test_input_past_a_limit_is_refused_unread(world, own_home, monkeypatch, tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + (9000).to_bytes(4) * 2 + png[24:29]
    with pytest.raises(UserError, match="more than 80,000,000 pixels"):
        decode_image(png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:], "a.png")
    Image.fromarray(np.full((2, 2), 30000, np.uint16)).save(tmp_path / "deep.png")
    with pytest.raises(UserError, match="more than 8 bits"):
        decode_image((tmp_path / "deep.png").read_bytes(), "deep.png")
    monkeypatch.setattr(source, "LARGEST_FILE", 1000)
    with pytest.raises(UserError, match=r"train_sceneGraphs.json has .* the limit is 1,000"):
        tiny_scenario(world)
