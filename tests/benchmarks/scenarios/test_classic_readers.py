import gzip
import pickle
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import colorfast
from classic_files import idx_bytes, write_cifar, write_mnist
from colorfast.cli import main
from colorfast.errors import UserError


def load(name, data):
    return colorfast.build_scenario(name, data=data, progress=False)


def pixels_of(scenario):
    return (255 * scenario.examples.inputs(np.arange(len(scenario.examples)), "cpu")).round().numpy()


def test_mnist_is_the_same_gzipped_unpacked_zipped_or_renamed_and_its_folder_is_only_read(tmp_path):
    images, labels = write_mnist(tmp_path / "both/MNIST/raw")
    write_mnist(tmp_path / "both/MNIST/raw", packed=False)
    write_mnist(tmp_path / "packed")
    write_mnist(tmp_path / "dotted", packed=False)
    for path in list((tmp_path / "dotted").iterdir()):
        path.rename(path.with_name(path.name.replace("-idx", ".idx")))
    archive = shutil.make_archive(tmp_path / "mnist", "zip", tmp_path / "packed")
    before = sorted(tmp_path.rglob("*"))

    places = [tmp_path / "both", tmp_path / "dotted", archive, sorted((tmp_path / "packed").iterdir())]
    scenarios = [load("split-mnist", place) for place in places]
    for scenario in scenarios:
        assert np.array_equal(pixels_of(scenario)[:, 0], images) and np.array_equal(scenario.examples.labels, labels)
        assert list(scenario.test_sets["test"]) == list(range(200, 260))
    assert len({scenario.data["fingerprint"] for scenario in scenarios}) == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_other_files_under_mnists_names_are_not_called_official_and_a_change_is_seen(tmp_path):
    write_mnist(tmp_path)
    first = load("split-mnist", tmp_path)
    images, _ = write_mnist(tmp_path, seed=1)
    second = load("split-mnist", tmp_path)
    assert not first.data["is_full"] and "not the official" in first.data["origin"]
    assert first.data["fingerprint"] != second.data["fingerprint"]
    assert np.array_equal(pixels_of(second)[:, 0], images)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train-images-idx3-ubyte.gz", lambda content: content[:5000], "Cannot unpack"),
        ("train-images-idx3-ubyte.gz", lambda content: gzip.decompress(content)[:5000], "is cut off"),
        ("train-images-idx3-ubyte.gz", lambda content: b"<html>Sign in</html>", "not in MNIST's format"),
        ("train-images-idx3-ubyte.gz", lambda content: b"", "not in MNIST's format"),
        ("t10k-labels-idx1-ubyte.gz", lambda content: idx_bytes(np.zeros(59)), "59 labels"),
        ("t10k-labels-idx1-ubyte.gz", lambda content: idx_bytes(np.full(60, 26)), "up to 26"),
        ("t10k-labels-idx1-ubyte", lambda content: idx_bytes(np.zeros(60)), "the two differ"),
    ],
)
def test_a_damaged_mnist_file_is_refused(tmp_path, name, change, message):
    write_mnist(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / "train-images-idx3-ubyte.gz").read_bytes()))
    with pytest.raises(UserError, match=message):
        load("split-mnist", tmp_path)


def test_missing_data_names_the_download(tmp_path, own_home):
    write_mnist(tmp_path / "part")
    (tmp_path / "part/t10k-labels-idx1-ubyte.gz").unlink()
    for data in (None, "builtin", tmp_path / "part"):
        with pytest.raises(UserError, match="data download mnist"):
            load("permuted-mnist", data)


def test_prepare_makes_mnist_the_default_and_info_counts_it(tmp_path, own_home):
    write_mnist(tmp_path / "digits")
    assert CliRunner().invoke(main, ["data", "prepare", "--data", str(tmp_path / "digits")]).exit_code == 0
    assert load("rotated-mnist", None).data["paths"] == [str(tmp_path / "digits")]
    info = colorfast.data_info(progress=False)["mnist"]
    assert info["sizes"] == {"train": 200, "test": 60} and info["classes"]["0"] == 31
    assert "0 31, 1 31" in CliRunner().invoke(main, ["data", "info", "mnist"]).output
    with pytest.raises(UserError, match="holdout"):
        colorfast.data_info(settings={"holdout": 0.1})


@pytest.mark.parametrize(("classes", "experiences"), [(10, 5), (100, 20)])
def test_cifar_is_read_from_its_archive_or_its_folder(tmp_path, monkeypatch, classes, experiences):
    images, labels = write_cifar(tmp_path / "unpacked/deep", classes, monkeypatch)
    archive = shutil.make_archive(tmp_path / f"cifar-{classes}-python", "gztar", tmp_path / "unpacked/deep")
    for place in (archive, tmp_path / "unpacked", tmp_path):
        scenario = load(f"split-cifar{classes}", place)
        assert np.array_equal(pixels_of(scenario).transpose(0, 2, 3, 1), images)
        assert np.array_equal(scenario.examples.labels, labels) and scenario.examples.label_names[3] == "thing 3"
        assert len(scenario.experiences) == experiences and len(scenario.test_sets["test"]) == classes


def test_a_cifar_file_without_the_official_checksum_is_never_unpickled(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        write_cifar(tmp_path, 10, patch)
    monkeypatch.setattr(pickle, "load", lambda *args, **kwargs: pytest.fail("it was unpickled"))
    with pytest.raises(UserError, match=r"data_batch_1 .* is not the official file"):
        load("split-cifar10", tmp_path)


def test_a_cut_off_cifar_archive_is_refused(tmp_path, monkeypatch):
    write_cifar(tmp_path / "unpacked", 10, monkeypatch)
    shutil.make_archive(tmp_path / "packed/cifar-10-python", "gztar", tmp_path / "unpacked")
    [archive] = (tmp_path / "packed").iterdir()
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(UserError, match="Fetch it again"):
        load("split-cifar10", archive)
