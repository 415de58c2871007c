import json
import os
import pickle
import shutil
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.data.gqa import crop_store
from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.studies.baselines.stock_pipeline import Crops
from colorfast.errors import UserError
from reference.plain_training import MEAN, STD
from support import box, tiny_scenario, write_gqa

pytestmark = pytest.mark.usefixtures("own_home")


def store_of(data, size=224):
    with find_data(data, ["gqa"]).source() as source:
        return crop_store.open_store(source, size, progress=False)


@pytest.fixture
def folder(tmp_path):
    train = {"1": [box("car", "gray"), box("null", "red", x=9)], "002": [box("café", "light blue", "old")]}
    return write_gqa(tmp_path / "données gqa", train, {"n3": [box("car", "red")]})


def rewrite_graphs(folder, change):
    path = folder / "train_sceneGraphs.json"
    path.write_bytes(change(path.read_text()))


def zipped(folder, path, pattern, prefix=""):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for file in folder.glob(pattern):
            archive.write(file, prefix + str(file.relative_to(folder)))
    return path


def test_boxes_keep_their_names_and_pixels(folder):
    store = store_of(folder)
    assert store.boxes[["image", "part", "name"]].to_numpy().tolist() == [
        ["002", "train", "café"], ["1", "train", "car"], ["1", "train", "null"], ["n3", "val", "car"]
    ]  # fmt: skip
    assert [gqa.COLOURS[colour] for colour in store.boxes["colour"]] == ["light blue", "gray", "red", "red"]
    expected = Image.open(folder / "images/1.jpg").crop((9, 3, 19, 11)).resize((16, 16), Image.Resampling.BILINEAR)
    assert np.array_equal(store.read(np.array([3, 2]), 16)[1], expected)


def test_dropped_boxes_are_counted_and_the_rest_clipped_to_the_decoded_image(tmp_path):
    boxes = [
        box("a"), box("a", "dark", "navy"), box("a", "red", "blue"), box("a", "red", w=0), box("a", "red", h=-4),
        box("a", "red", x=40), box(" ", "red"),
        box("twice", "red", "red"), box("edge", "red", x=-5, y=25, w=100, h=100),
    ]  # fmt: skip
    folder = write_gqa(tmp_path / "gqa", {"1": boxes, "2": []})
    rewrite_graphs(folder, lambda text: text.replace('"width": 40', '"width": 20').encode())
    store = store_of(folder)
    assert store.dropped == {"no colour": 2, "several colours": 1, "no area": 2, "outside the image": 1, "no name": 1}
    assert store.boxes[["name", "box_width", "box_height"]].to_numpy().tolist() == [["twice", 10, 8], ["edge", 40, 5]]


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_other_jpeg_modes_become_rgb(folder, mode):
    Image.new("RGB", (40, 30), (90, 90, 90)).convert(mode).save(folder / "images/002.jpg")
    assert np.abs(store_of(folder).read(np.array([0]), 8).astype(int) - 90).max() <= 2


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True, ensure_ascii=False).encode(),
        lambda text: text.replace('"gray"', '" Grey."').replace('"car"', '"Car "').encode(),
        lambda text: text.replace('"x": 2,', '"x": 2.0,').encode(),
        lambda text: text.replace(r"\u00e9", r"e\u0301").encode(),
    ],
    ids=["byte-order mark", "reformatted", "spelling", "floats", "decomposed accent"],
)
def test_a_resaved_graph_file_is_the_same_data(folder, change):
    clean = store_of(folder)
    rewrite_graphs(folder, change)
    resaved = store_of(folder)
    assert resaved.folder != clean.folder and resaved.fingerprint == clean.fingerprint


def test_zips_nesting_and_links_are_the_same_data(folder, tmp_path):
    clean = store_of(folder)
    (tmp_path / "zips").mkdir()
    zips = [zipped(folder, tmp_path / "zips/sceneGraphs.zip", "*.json"), zipped(folder, tmp_path / "zips/i.zip", "*/*")]
    (tmp_path / "linked/deep").mkdir(parents=True)
    (tmp_path / "linked/deep/gqa").symlink_to(folder)
    (tmp_path / "linked/loop").symlink_to(tmp_path / "linked")
    whole = zipped(folder, tmp_path / "all.zip", "**/*.*", prefix="GQA/")
    for data in (zips, tmp_path / "zips", tmp_path / "linked", whole, [folder, *zips]):
        store = store_of(data)
        assert store.fingerprint == clean.fingerprint
        assert np.array_equal(store.read(np.arange(4), 8), clean.read(np.arange(4), 8))


def test_each_image_is_decoded_once_until_it_changes(folder, monkeypatch):
    decoded, decode = [], crop_store.decode_image
    monkeypatch.setattr(crop_store, "decode_image", lambda *arguments: decoded.append(1) or decode(*arguments))
    first = store_of(folder)
    store_of(folder, size=32)
    assert len(decoded) == 3
    Image.new("RGB", (40, 30)).save(folder / "images/002.jpg")
    changed = store_of(folder)
    assert changed.fingerprint != first.fingerprint and not changed.read(np.array([0]), 8).any()


def test_a_copy_of_the_store_does_not_carry_its_pixels(folder):
    store = store_of(folder)
    assert len(pickle.dumps(store)) < store.folder.joinpath("pixels.bin").stat().st_size
    assert np.array_equal(pickle.loads(pickle.dumps(store)).read(np.arange(4), 8), store.read(np.arange(4), 8))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def leave_only_a_cut_zip(folder):
    cut_short(zipped(folder, folder / "images.zip", "*/*"))
    shutil.rmtree(folder / "images")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "val_sceneGraphs.json").unlink(), "no val_sceneGraphs.json"),
        (lambda f: cut_short(f / "train_sceneGraphs.json"), r"train_sceneGraphs.json is not a GQA.*truncated"),
        (lambda f: rewrite_graphs(f, lambda text: b"[]"), "train_sceneGraphs.json is not a GQA"),
        (lambda f: rewrite_graphs(f, lambda text: text.encode("utf-16")), "UTF-8"),
        (lambda f: rewrite_graphs(f, lambda text: text.replace('"w"', '"width"').encode()), "image 1: .*`w`"),
        (lambda f: shutil.copy(f / "val_sceneGraphs.json", f / "train_sceneGraphs.json"), "n3 is in both"),
        (lambda f: (f / "images/1.jpg").unlink(), "1 of the 3 images .* 1.jpg"),
        (lambda f: cut_short(f / "images/1.jpg"), "Cannot decode .*1.jpg"),
        (lambda f: (f / "images/1.jpg").write_text("<html>"), "1.jpg: it is not an image"),
        (lambda f: shutil.copy(f / "images/002.jpg", f / "1.jpg"), "two different files named 1.jpg"),
        (leave_only_a_cut_zip, "images.zip is not a whole zip"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_bad_data_is_named_and_leaves_no_store(folder, own_home, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        store_of(folder)
    assert not [path for path in own_home.glob("stores/*") if path.is_dir()]


def test_real_crops_match_torchvisions(real_sample):
    examples = tiny_scenario(real_sample).examples
    rows = np.arange(0, len(examples), 10)
    stock = Crops(real_sample, examples.ids(rows), examples.labels[rows], 224)
    expected = torch.stack([stock[index][0] for index in range(len(rows))]) * STD + MEAN
    # A crop taller than 224 px is resized in two steps, which rounds differently.
    torch.testing.assert_close(examples.inputs(rows, torch.device("cpu")), expected, rtol=0, atol=1.01 / 255)


def resave(path, change, orientation=None):
    """As PNG, whatever the name, so that the pixels stay exactly as they are."""
    exif = Image.Exif()
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    change(Image.open(path).convert("RGB")).save(path, "PNG", exif=exif)


@pytest.mark.parametrize(
    ("change", "orientation", "message"),
    [
        (lambda image: image.resize((20, 15)), None, "is 20x15 pixels, but its scene graph says 40x30"),
        (lambda image: image.resize((80, 60)), None, "is 80x60 pixels"),
        (lambda image: image.rotate(90, expand=True), None, "is 30x40 pixels"),
        (lambda image: image.rotate(180), 3, "EXIF tag"),
    ],
)
def test_one_resized_or_turned_photograph_is_refused(tmp_path, change, orientation, message):
    folder = write_gqa(tmp_path / "gqa", {"1": [box("car", "red", x=35)], "2": [box("car", "red")]})
    resave(folder / "images/1.jpg", change, orientation)
    with pytest.raises(UserError, match=rf"1\.jpg .*{message}"):
        store_of(folder)


@pytest.mark.parametrize("degrees", [90, 0], ids=["turned with its tag", "a stray tag"])
def test_the_stated_size_decides_whether_a_quarter_turn_applies(folder, degrees):
    clean = store_of(folder).read(np.arange(4), 8)
    resave(folder / "images/1.jpg", lambda image: image.rotate(degrees, expand=True), orientation=6)
    assert np.array_equal(store_of(folder).read(np.arange(4), 8), clean)


def test_a_rare_unclear_tag_is_counted(folder, monkeypatch):
    monkeypatch.setattr(crop_store, "_MOST_UNCLEAR_SHARE", 1 / 2)
    clean = store_of(folder).read(np.arange(4), 8)
    resave(folder / "images/1.jpg", lambda image: image, orientation=3)
    store = store_of(folder)
    assert store.unclear_images == ["1.jpg"] and np.array_equal(store.read(np.arange(4), 8), clean)


@pytest.mark.parametrize(("image_id", "x"), [("498187", 100), ("7", 1200)])
def test_boxes_in_the_pixels_of_a_larger_image_are_not_rescaled(tmp_path, image_id, x):
    folder = write_gqa(tmp_path / "gqa", {image_id: [box("car", "red", x=x, w=8)]}, size=(1280, 960))
    rewrite_graphs(folder, lambda text: text.replace(": 1280", ": 1024").replace(": 960", ": 768").encode())
    expected = Image.open(folder / f"images/{image_id}.jpg").crop((x, 3, x + 8, 11))
    assert np.array_equal(store_of(folder).read(np.array([0]), 8)[0], expected)


def test_images_may_have_other_extensions(folder):
    clean = store_of(folder)
    (folder / "images/1.jpg").rename(folder / "images/1.JPG")
    (folder / "images/002.jpg").rename(folder / "images/002.png")
    assert store_of(folder).fingerprint == clean.fingerprint
    Image.new("RGB", (40, 30)).save(folder / "images/002.png")
    assert not store_of(folder).read(np.array([0]), 8).any()


def test_an_image_replaced_at_equal_size_and_time_is_noticed(folder):
    path = folder / "images/002.jpg"
    Image.new("RGB", (40, 30), "white").save(path, "BMP")
    status = path.stat()
    assert store_of(folder).read(np.array([0]), 8).all()
    Image.new("RGB", (40, 30), "black").save(path, "BMP")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not store_of(folder).read(np.array([0]), 8).any()


def test_a_table_cut_at_a_line_end_is_rebuilt(folder):
    table = store_of(folder).folder / "boxes.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert len(store_of(folder).boxes) == 4
