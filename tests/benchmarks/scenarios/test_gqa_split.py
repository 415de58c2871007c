from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.scenarios.gqa.plurals import singular_names
from colorfast.benchmarks.scenarios.gqa.split import SplitSettings, split_boxes


def table(boxes):
    """From (image number, name, colour). Images from 20 up are in the val file."""
    frame = pd.DataFrame(boxes, columns=["image", "name", "colour"])
    part = np.where(frame["image"] < 20, "train", "val")
    return frame.assign(image=frame["image"].astype(str), part=part, box_width=9, box_height=9)


any_box = st.tuples(st.integers(0, 29), st.sampled_from(["car", "cars", *"abcde"]), st.integers(0, 7))
shares = st.sampled_from([0, 0.1, 0.2, 0.5, 0.9])


@given(st.lists(any_box, min_size=30, max_size=150), shares, shares, st.integers(0, 9))
def test_nothing_tested_or_held_out_reaches_training(boxes, holdout, validation, split_seed):
    boxes = [(0, "a", 0), *boxes]
    settings = SplitSettings(objects=3, novel_objects=2, holdout=holdout, validation=validation, split_seed=split_seed)
    split = split_boxes(table(boxes), settings)

    def images(*sets):
        return {boxes[row][0] for rows in sets for row in rows}

    def pairs(rows):
        return {(boxes[row][1].replace("cars", "car"), boxes[row][2]) for row in rows}

    trained = pairs(split.train)
    names, colours = {name for name, _ in trained}, {colour for _, colour in trained}
    assert all(image < 20 for image in images(split.train, *split.validation.values()))
    assert all(image >= 20 for image in images(*split.test.values()))
    assert not images(split.train) & images(*split.validation.values())
    assert not trained & {(split.object_names[item].replace("cars", "car"), c) for item, c in split.held_out}
    assert len(names) == split.trained_objects
    assert {colour for _, colour in split.held_out} <= colours
    for sets in (split.test, split.validation):
        assert pairs(sets["seen"]) <= trained
        assert all(pair not in trained and pair[0] in names for pair in pairs(sets["novel_combination"]))
        assert all(name not in names for name, _ in pairs(sets["novel_object"]))
        assert all(colour in colours for rows in sets.values() for _, colour in pairs(rows))

    used = np.concatenate([split.train, *split.test.values(), *split.validation.values()])
    assert len(set(used)) == len(used) == len(boxes) - sum(split.unused.values())


def test_a_fifth_of_the_colours_and_a_tenth_of_the_images_are_kept_back():
    boxes = table([(image, name, colour) for image in range(22) for name in "abc" for colour in range(10)])
    split = split_boxes(boxes, SplitSettings())
    assert Counter(item for item, _ in split.held_out) == {0: 2, 1: 2, 2: 2}
    assert len(split.train) == 18 * 3 * 8
    assert [len(rows) for rows in split.test.values()] == [2 * 3 * 8, 2 * 3 * 2, 0]
    assert split_boxes(boxes, SplitSettings(split_seed=1)).held_out != split.held_out


def test_objects_are_ranked_by_the_train_file_with_plurals_merged():
    names = ["car", "car", "cars", "cars", "bus", "bus", "bus", "van"]
    boxes = table([(0, name, 0) for name in names] + [(25, "van", 0)] * 9)
    assert split_boxes(boxes, SplitSettings()).object_names == ["car", "bus", "van"]
    assert split_boxes(boxes, SplitSettings(merge_plurals=False)).object_names == ["bus", "car", "cars", "van"]


def test_small_boxes_can_be_left_out():
    boxes = table([(0, "a", 0)] * 3).assign(box_height=[9, 4, 5])
    split = split_boxes(boxes, SplitSettings(min_box_size=5))
    assert (split.train.tolist(), split.unused) == ([0, 2], {"smaller than min_box_size": 1})


@pytest.mark.parametrize(
    "pair",
    ["cars car", "bushes bush", "feet foot", "leaves leaf", "knives knife", "berries berry", "skis ski", "buses bus",
     "tomatoes tomato", "shoes shoe", "cookies cookie", "gloves glove", "wine_glasses wine_glass", "old_men old_man"],
)  # fmt: skip
def test_plurals_merge(pair):
    plural, singular = (name.replace("_", " ") for name in pair.split())
    assert singular_names([plural, singular, "sky"]) == {plural: singular, singular: singular, "sky": "sky"}


def test_lookalikes_do_not_merge():
    names = ["glasses", "glass", "shorts", "short", "planes", "plan", "brass", "bras", "pants", "ramen", "raman"]
    assert singular_names(names) == {name: name for name in names}
