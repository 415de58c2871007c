import shutil

import numpy as np
import pytest

import colorfast
from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.data.gqa.crop_store import open_store
from colorfast.benchmarks.data.gqa.shapes import PATTERNS, SHAPES, pattern_mask, shape_mask
from colorfast.benchmarks.data.gqa.world import write_world
from colorfast.errors import UserError
from support import TINY_FEATURES, box, write_gqa


def test_prepared_data_is_the_default_and_is_never_replaced_silently(tmp_path, own_home):
    folder = write_gqa(tmp_path / "gqa", {"1": [box("car", "red")]})
    colorfast.prepare_data(folder, progress=False)
    assert (find_data(None, ["gqa"]).name, find_data(None, ["gqa"]).paths) == ("gqa", [folder])

    with pytest.raises(UserError, match=r"no train_sceneGraphs\.json"):
        colorfast.prepare_data(folder / "images", progress=False)
    assert find_data(None, ["gqa"]).paths == [folder]

    shutil.rmtree(folder)
    with pytest.raises(UserError, match="is gone"):
        find_data(None, ["gqa"])
    colorfast.prepare_data("builtin", progress=False)
    assert find_data(None, ["gqa"]).name == "builtin"


@pytest.mark.parametrize("data", ["", [""]])
def test_an_empty_path_is_an_error(data):
    with pytest.raises(UserError, match="empty"):
        find_data(data, ["gqa"])


def test_a_copy_of_the_world_is_still_called_builtin(world):
    assert find_data(world, ["gqa"]).name == "builtin"


def test_the_world_is_the_same_every_time(tmp_path):
    for name in "ab":
        write_world(tmp_path / name, train_images=5, val_images=2)
    assert (
        len({colorfast.data_info(tmp_path / name, progress=False)["gqa"]["data"]["fingerprint"] for name in "ab"}) == 1
    )


def test_the_world_has_200_kinds_with_skewed_colours_of_their_own():
    info = colorfast.data_info("builtin", progress=False)["gqa"]
    assert (len(info["objects"]), len(info["novel_objects"])) == (100, 100)
    with find_data("builtin", ["gqa"]).source() as source:
        boxes = open_store(source, progress=False).boxes
    by_kind = boxes.groupby(boxes["name"].str.removesuffix("s"))["colour"].value_counts()
    share_of_favourites = by_kind.groupby(level=0).max().sum() / len(boxes)
    assert share_of_favourites > 1.5 * boxes["colour"].value_counts(normalize=True).max()


def test_no_two_kinds_look_alike():
    looks = {
        (np.asarray(shape_mask(shape, 40, 40, tilt=0)) // 255 * (1 + pattern_mask(pattern, 40, 40))).tobytes()
        for shape in SHAPES
        for pattern in PATTERNS
    }
    assert len(looks) == 200


def test_each_data_set_is_registered_on_its_own(solids, cogent_copy, own_home):
    (cogent_copy / "colorfast-builtin-clevr-world.txt").unlink()
    assert list(colorfast.prepare_data(cogent_copy, settings=TINY_FEATURES, progress=False)) == ["cogent"]
    assert (find_data(None, ["cogent"]).name, find_data(None, ["cogent"]).paths) == ("cogent", [cogent_copy])
    assert find_data(None, ["gqa"]).paths is find_data(None, ["clevr"], ["cogent"]).paths is None
    with pytest.raises(UserError, match=r"no CLEVR_train_questions\.json"):  # not half real and half built-in
        find_data(None, ["clevr", "cogent"])

    colorfast.prepare_data(solids, name="clevr", settings=TINY_FEATURES, progress=False)
    assert find_data(None, ["clevr"], ["cogent"]).paths == [solids, cogent_copy]


def test_info_on_several_data_sets_gives_each_the_settings_that_it_has(solids):
    info = colorfast.data_info(solids, settings={"validation": 0.5, "finetune_share": 0.4}, progress=False)
    assert info["clevr"]["sizes"]["validation"] == info["cogent"]["sizes"]["second phase"] == 100
    with pytest.raises(UserError, match="objects"):
        colorfast.data_info(solids, settings={"objects": 3}, progress=False)
