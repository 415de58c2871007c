import os
import shutil

import pytest
import torch

from colorfast.errors import UserError
from image_files import PAIR_COLUMNS, read, shown, write, write_json_lines, write_pictures, write_table

ITEMS = [
    (number, attribute, item, side)
    for number, (side, item, attribute) in enumerate(
        (side, item, attribute)
        for side in ("train", "validation", "test")
        for item in ("door", "tea pot")
        for attribute in ("old", "très neuf")
    )
]


def as_table(folder):
    write_pictures(folder, {f"pictures/{number:03}.png": number for number, *_ in ITEMS})
    rows = [[f"{number:03}", *cells] for number, *cells in ITEMS]
    write_table(folder / "list.csv", [["image", "attribute", "object", "split"], *rows])
    return {}


def as_paths(folder):
    write_pictures(folder, {f"{side}/{label}_{item}/{number}.PNG": number for number, label, item, side in ITEMS})
    return {"path_pattern": "{attribute}_{object}/{name}.jpg"}


def as_hugging_face(folder):
    for side in ("train", "validation", "test"):
        items = [item for item in ITEMS if item[3] == side]
        write_pictures(folder / side, {f"{place}.png": item[0] for place, item in enumerate(items)})
        records = [{"file_name": f"{n}.png", "attribute": item[1], "object": item[2]} for n, item in enumerate(items)]
        write_json_lines(folder / side / "metadata.jsonl", records)
    return {}


def as_one_table_over_side_folders(folder):
    write_pictures(folder, {f"{side}/{number}.png": number for number, _, _, side in ITEMS})
    records = [{"file_name": f"{side}/{n}.png", "attribute": a, "object": o} for n, a, o, side in ITEMS]
    write_json_lines(folder / "metadata.jsonl", records)
    return {}


def as_a_table_for_each_side(folder):
    for side, name in (("train", "Train labels"), ("validation", "labels_val"), ("test", "labels.test")):
        items = [item for item in ITEMS if item[3] == side]
        write_pictures(folder / side, {f"{place}.png": item[0] for place, item in enumerate(items)})
        rows = [[place, *item[1:3]] for place, item in enumerate(items)]
        write_table(folder / f"{name}.csv", [["image_id", "attribute", "object"], *rows])
    return {}


def as_czsl(folder, extra=(), **saving):
    """MIT-States' own folders have a space where its metadata has `_`."""
    write_pictures(folder / "images", {f"{label} {item}/{number}.png": number for number, label, item, _ in ITEMS})
    items = [
        {"image": f"{label}_{item}/{number}.png", "attr": label, "obj": item, "set": side.replace("idation", "")}
        for number, label, item, side in ITEMS
    ]
    torch.save([*items, *extra], folder / "metadata_compositional-split-natural.t7", **saving)
    for side in ("train", "val", "test"):
        pairs = {f"{label} {item}\r\n" for _, label, item, _ in ITEMS}
        write(folder / f"compositional-split-natural/{side}_pairs.txt", "".join(pairs))
    return {}


def as_old_czsl(folder):
    return as_czsl(folder, _use_new_zipfile_serialization=False)


FORMS = [
    as_table, as_paths, as_hugging_face, as_one_table_over_side_folders, as_a_table_for_each_side, as_czsl, as_old_czsl
]  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples_as_a_folder_or_a_zip(tmp_path, form):
    as_table(tmp_path / "plain")
    plain = read(tmp_path / "plain", columns=PAIR_COLUMNS)
    settings = form(tmp_path / "both/data")
    write(tmp_path / "both/data/__MACOSX/._1.png", b"not a picture")
    shutil.make_archive(tmp_path / "both/data", "zip", tmp_path / "both", "data")
    before = sorted(tmp_path.rglob("*"))
    for place in ("both/data", "both/data.zip", "both"):
        images = read(tmp_path / place, columns=PAIR_COLUMNS, **settings)
        assert shown(images, "object", "side") == ITEMS
        assert images.fingerprint == plain.fingerprint and not images.dropped
    assert sorted(tmp_path.rglob("*")) == before


def test_label_folders_give_the_label_and_the_side_at_any_depth(tmp_path):
    paths = {"set/Training/cat/a.png": 0, "set/Training/dog/a.png": 1, "set/test/Cat/a.png": 2, "set/cover.png": 3}
    images = read(write_pictures(tmp_path, paths | {"set/test/cat/b.png": 4}))
    assert shown(images, "side") == [(0, "cat", "train"), (1, "dog", "train"), (2, "cat", "test"), (4, "cat", "test")]
    assert images.dropped == {"not in a label's folder": 1}


@pytest.mark.parametrize(
    ("paths", "pattern", "message"),
    [
        (["a/x/1.png", "b/y/2.png"], None, "several levels of folders"),
        (["a/1.png", "b/more/2.png"], None, "different depths"),
        (["1.png", "2.png"], None, "no folders are named by label"),
        (["sea_lion_1.png", "cat_2.png"], "{label}_{number}", "could be 'sea' or 'sea_lion'"),
        (["1_sea_lion.png", "2_cat.png"], "*_{label}", "could be 'sea_lion' or 'lion'"),
        (["a/1.png"], "{label}-{number}", "matches no image"),
        (["a/1.png"], "{label:(}/*", "bad regular expression"),
    ],
)
def test_paths_that_do_not_settle_the_label_are_refused(tmp_path, paths, pattern, message):
    write_pictures(tmp_path, {path: number for number, path in enumerate(paths)})
    with pytest.raises(UserError, match=message):
        read(tmp_path, path_pattern=pattern)


def test_a_regular_expression_settles_a_pattern_and_other_files_are_counted(tmp_path):
    write_pictures(tmp_path, {"sea_lion_1.png": 1, "cat_2.png": 2, "logo.png": 3})
    images = read(tmp_path, path_pattern=r"{label}_{number:\d+}.png")
    assert shown(images) == [(1, "sea_lion"), (2, "cat")]
    assert images.dropped == {"does not match path_pattern": 1}


def test_czsl_rows_outside_the_official_split_are_counted(tmp_path):
    image = {"image": "old_door/0.png", "attr": "old", "obj": "door", "set": "train"}
    as_czsl(tmp_path, [image | {"attr": "NA"}, image | {"set": "NA"}, image | {"obj": "window"}])
    images = read(tmp_path, columns=PAIR_COLUMNS)
    assert shown(images, "object", "side") == ITEMS and images.dropped == {"not in the official split": 3}


def test_czsl_metadata_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    as_czsl(tmp_path, [Trap()])
    with pytest.raises(UserError, match="not a saved list of dicts"):
        read(tmp_path, columns=PAIR_COLUMNS)
    assert not (tmp_path / "ran").exists()


def test_czsl_pair_files_alone_are_not_taken_for_the_split(tmp_path):
    as_czsl(tmp_path)
    (tmp_path / "metadata_compositional-split-natural.t7").unlink()
    with pytest.raises(UserError, match="which holds the split"):
        read(tmp_path, columns=PAIR_COLUMNS)


def test_two_tables_are_not_joined_because_their_folder_is_named_like_a_side(tmp_path):
    folder = write_pictures(tmp_path / "dev", {"1.png": 1, "2.png": 2})
    write(folder / "new.csv", "image,label\n1,a\n2,b\n")
    write(folder / "old.csv", "image,label\n1,b\n2,a\n")
    with pytest.raises(UserError, match=r"several tables: new\.csv, old\.csv"):
        read(folder)
    assert shown(read(folder / "new.csv")) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(
    "reference",
    [
        "{}",
        "{}.0",
        "00{}",
        "00{}.JPG",
        "a/00{}.png",
        ".\\a\\00{}.png",
        "C:\\Users\\me\\00{}.png",
        "/content/a/00{}.png",
    ],
)
def test_an_image_is_found_however_the_table_writes_it(tmp_path, reference):
    write_pictures(tmp_path, {"a/001.png": 1, "a/002.png": 2})
    write_table(tmp_path / "t.csv", [["image", "label"], [reference.format(1), "x"], [reference.format(2), "y"]])
    assert shown(read(tmp_path)) == [(1, "x"), (2, "y")]


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        (["1.png", "2.png", "7.png"], [["1", ""], ["2", ""], ["7", ""], ["007", ""]]),
        (["a/1.png", "a/2.png", "b/3.png"], [["a/1.png", ""], ["a/2.png", ""], ["a/3.png", ""]]),
        (["train/1.png", "test/1.png", "test/2.png"], [["1", "train"], ["1", "test"], ["2", "train"]]),
    ],
)
def test_a_row_whose_image_is_missing_never_gets_another(tmp_path, files, rows):
    write_pictures(tmp_path, {path: number for number, path in enumerate(files)})
    write_table(tmp_path / "t.csv", [["image", "split", "label"], *([*row, n] for n, row in enumerate(rows))])
    images = read(tmp_path)
    assert shown(images) == [(number, str(number)) for number in range(len(rows) - 1)]
    assert images.dropped == {"image not found": 1}


def test_a_missing_folder_is_not_made_up_for_by_another_sides(tmp_path):
    write_pictures(tmp_path, {"test/1.png": 1, "test/2.png": 2})
    write(tmp_path / "t.csv", "image,label\ntrain/1.png,a\ntrain/2.png,b\n")
    with pytest.raises(UserError, match="2 of the 2 images are not in"):
        read(tmp_path)


def test_a_name_that_two_different_images_have_is_refused(tmp_path):
    write_pictures(tmp_path, {"a/1.png": 1, "b/1.png": 2, "a/2.png": 3})
    write(tmp_path / "t.csv", "image,label\n1,a\n2,b\n")
    with pytest.raises(UserError, match=r"'1' could be .*a/1\.png or .*b/1\.png"):
        read(tmp_path)
    assert shown(read(tmp_path / "t.csv", tmp_path / "a")) == [(1, "a"), (3, "b")]


def test_an_edited_image_or_label_is_seen_and_a_move_changes_nothing(tmp_path):
    folder = write_pictures(tmp_path / "here", {"a/1.png": 1, "b/2.png": 2})
    first = read(folder)
    assert read(shutil.copytree(folder, tmp_path / "there")).fingerprint == first.fingerprint
    edited = read(write_pictures(folder, {"a/1.png": 3}))
    (folder / "a").rename(folder / "c")
    renamed = read(folder)
    assert shown(edited) == [(2, "b"), (3, "a")] and shown(renamed) == [(2, "b"), (3, "c")]
    assert len({first.fingerprint, edited.fingerprint, renamed.fingerprint}) == 3
