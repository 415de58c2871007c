import shutil

import numpy as np
import pytest
from PIL import Image

import colorfast
from colorfast.errors import UserError
from image_files import encoded, write


def write_folders(folder, shape, classes=10):
    """Returns each picture's bytes, with its side and its label."""
    random, written = np.random.default_rng(0), {}
    for side in ("training", "testing"):
        for label in range(classes):
            pixels = random.integers(256, size=shape, dtype=np.uint8)
            write(folder / side / str(label) / "0.png", encoded(Image.fromarray(pixels)))
            written[pixels.tobytes()] = (side, str(label))
    return written


def read_back(name, data):
    scenario = colorfast.build_scenario(name, data=data, progress=False)
    examples = scenario.examples
    pixels = (255 * examples.inputs(np.arange(len(examples)), "cpu")).round().byte().permute(0, 2, 3, 1).numpy()
    assert not scenario.data["is_full"]
    return {
        pixels[row].tobytes(): (side, examples.label_names[examples.labels[row]])
        for side, rows in (("training", np.concatenate(scenario.experiences)), ("testing", scenario.test_sets["test"]))
        for row in rows
    }


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("split-mnist", (28, 28), 10), ("split-cifar10", (32, 32, 3), 10), ("split-cifar100", (32, 32, 3), 100)],
)
def test_folders_of_images_give_their_exact_pixels_labels_and_sides(tmp_path, name, shape, classes):
    written = write_folders(tmp_path / "data", shape, classes)
    assert read_back(name, tmp_path / "data") == written
    assert read_back(name, shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "data")) == written


def test_label_folders_that_swap_names_are_read_again(tmp_path):
    written = write_folders(tmp_path, (28, 28))
    assert read_back("split-mnist", tmp_path) == written
    for old, new in ("0x", "10", "x1"):
        (tmp_path / "testing" / old).rename(tmp_path / "testing" / new)
    assert len(read_back("split-mnist", tmp_path).items() - written.items()) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "testing"), "needs the folders train and test"),
        (lambda folder: (folder / "testing/3").rename(folder / "testing/three"), "folders of 11 names"),
        (lambda folder: write(folder / "testing/3/1.png", b""), "cannot be decoded"),
        (lambda folder: Image.new("L", (28, 30)).save(folder / "testing/3/1.png"), r"3/1\.png is no greyscale image"),
        (lambda folder: Image.new("RGB", (28, 28), "red").save(folder / "testing/3/1.png"), "no greyscale image"),
        (lambda folder: shutil.copy(folder / "training/3/0.png", folder / "testing/3/1.png"), "show the same image"),
    ],
)
def test_folders_that_are_not_mnist_are_refused(tmp_path, change, message):
    write_folders(tmp_path, (28, 28))
    change(tmp_path)
    with pytest.raises(UserError, match=message):
        colorfast.build_scenario("split-mnist", data=tmp_path, progress=False)
