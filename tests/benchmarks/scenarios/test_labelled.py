"""The scenarios `attributes` and `classes`. What a set holds is read back from the pixels that a model would get."""

import re
from base64 import b64decode
from collections import Counter
from itertools import combinations
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import colorfast
from colorfast.benchmarks.scenarios.labelled import nouns
from colorfast.cli import main
from colorfast.errors import UserError
from image_files import encoded, numbers_in, picture, write, write_catalogue
from support import tiny_scenario

FABRICS = ["silk", "wool", "linen & <b>"]
ITEMS = [(number, f"garment {number % 9}", FABRICS[number // 9 % 3]) for number in range(270)]
COLUMNS = {"object_column": "Garment", "attribute_column": "fabricType"}


@pytest.fixture(scope="module")
def wardrobe(tmp_path_factory):
    return write_catalogue(tmp_path_factory.mktemp("wardrobe"), list(COLUMNS.values()), ITEMS)


def load(name, data, seed=0, **settings):
    return colorfast.build_scenario(name, data=data, seed=seed, settings=settings, progress=False)


def numbers_of(scenario, rows):
    pixels = (255 * scenario.examples.inputs(rows, "cpu")).round().byte().permute(0, 2, 3, 1)
    return numbers_in(pixels.numpy())


def sides_of(scenario):
    """The rows that are trained on, those of validation, and those that are tested."""
    parts = (scenario.experiences, scenario.validation_sets.values(), scenario.test_sets.values())
    return [np.concatenate(list(part)) for part in parts]


def file_numbers(scenario, rows):
    return [int(name.removeprefix("images/").removesuffix(".png")) for name in scenario.examples.ids(rows)]


@pytest.mark.parametrize(("objects", "attributes", "each"), [(9, 3, 10), (3, 2, 12), (200, 4, 2)])
def test_the_defaults_fill_all_three_test_sets_and_each_means_what_it_says(tmp_path, objects, attributes, each):
    items = [(n, f"o{n % objects}", f"a{n // objects % attributes}") for n in range(objects * attributes * each)]
    scenario = load("attributes", write_catalogue(tmp_path, ["object", "attribute"], items))
    examples = scenario.examples

    def pairs_in(rows):
        truth = [items[number][1:] for number in numbers_of(scenario, rows)]
        assert truth == [
            (examples.group_names[examples.groups[r]], examples.label_names[examples.labels[r]]) for r in rows
        ]
        return set(truth)

    taught = [pairs_in(rows) for rows in scenario.experiences]
    trained = set().union(*taught)
    trained_objects = {item for item, _ in trained}
    assert len(taught) == len(trained_objects) and all(len({item for item, _ in pairs}) == 1 for pairs in taught)
    seen, combined, novel = map(pairs_in, scenario.test_sets.values())
    assert seen and seen <= trained
    assert combined and not combined & trained and {item for item, _ in combined} <= trained_objects
    assert novel and not {item for item, _ in novel} & trained_objects
    assert {label for _, label in combined | novel} <= {label for _, label in trained}


def test_the_blind_baselines_answer_from_the_training_labels_alone(tmp_path):
    random = np.random.default_rng(0)
    items = [(n, f"o{n % 4}", f"a{n % 4 % 2 if random.random() < 0.6 else random.integers(4)}") for n in range(200)]
    scenario = load("attributes", write_catalogue(tmp_path, ["object", "attribute"], items))
    train, _, test = sides_of(scenario)
    trained = [items[number] for number in numbers_of(scenario, train)]
    overall = Counter(label for _, _, label in trained)
    for row, number in zip(test, numbers_of(scenario, test), strict=True):
        of_object = Counter(label for _, item, label in trained if item == items[number][1]) or overall
        for name, counts in (("commonest attribute", overall), ("commonest attribute per object", of_object)):
            [answer] = scenario.blind_baselines[name](np.array([row]))
            assert counts[scenario.examples.label_names[answer]] == max(counts.values())


def test_classes_arrive_in_groups_with_a_share_of_each_held_out(wardrobe):
    scenario = load("classes", wardrobe, label_column="garment", experiences=3)
    taught = [{ITEMS[number][1] for number in numbers_of(scenario, rows)} for rows in scenario.experiences]
    assert [len(classes) for classes in taught] == [3, 3, 3] and len(set().union(*taught)) == 9
    for rows, each in zip(sides_of(scenario), (22, 2, 6), strict=True):
        names = [scenario.examples.label_names[label] for label in scenario.examples.labels[rows]]
        assert names == [ITEMS[number][1] for number in numbers_of(scenario, rows)]
        assert set(Counter(names).values()) == {each}


def test_the_commonest_classes_can_be_chosen_and_keep_their_names(tmp_path):
    items = list(enumerate(["a"] * 3 + ["b"] * 9 + ["c"] * 2 + ["d"] * 8))
    scenario = load("classes", write_catalogue(tmp_path, ["label"], items), classes=2)
    rows = np.concatenate(sides_of(scenario))
    assert scenario.examples.label_names == ["b", "d"] and len(rows) == 17
    assert ["bd"[label] for label in scenario.examples.labels[rows]] == [
        items[n][1] for n in numbers_of(scenario, rows)
    ]


def test_only_split_seed_moves_the_split(wardrobe):
    first, reseeded = (load("attributes", wardrobe, seed, **COLUMNS) for seed in (0, 1))
    assert first.split_fingerprint() == reseeded.split_fingerprint()
    assert not np.array_equal(sides_of(first)[0], sides_of(reseeded)[0])
    assert load("attributes", wardrobe, split_seed=1, **COLUMNS).split_fingerprint() != first.split_fingerprint()


def test_the_rows_order_and_the_labels_case_do_not_move_the_split(wardrobe, tmp_path):
    respelled = [(n, item.upper() if item.endswith(("7", "8")) else item, label) for n, item, label in ITEMS[::-1]]
    other = write_catalogue(tmp_path, list(COLUMNS.values()), respelled)
    scenarios = [load("attributes", folder, **COLUMNS) for folder in (wardrobe, other)]
    first, second = ([numbers_of(scenario, rows) for rows in sides_of(scenario)] for scenario in scenarios)
    assert first == second


@pytest.mark.parametrize("name", ["attributes", "classes"])
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_copies_and_rows_that_belong_together_stay_on_one_side(tmp_path_factory, name, seed):
    random = np.random.default_rng(seed)
    items = [(n, f"o{n % 3}", f"a{n % 4}", f"shoot {random.integers(90)}") for n in random.integers(90, size=60)]
    folder = write_catalogue(tmp_path_factory.mktemp("copies"), ["object", "attribute", "shoot"], items)
    for row in range(0, 60, 2):  # the same pixels in other bytes
        write(folder / f"images/{row}.png", encoded(picture(items[row][0]), "BMP"))
    columns = {"label_column": "attribute"} if name == "classes" else {}
    scenario = load(name, folder, keep_together="shoot", validation=0.3, split_seed=seed, **columns)
    sides = [[items[row] for row in file_numbers(scenario, rows)] for rows in sides_of(scenario)]
    assert all(sides)
    for one, other in combinations(sides, 2):
        assert not {item[0] for item in one} & {item[0] for item in other}
        assert not {item[3] for item in one} & {item[3] for item in other}


GIVEN = [(n, "ab"[n % 2], "train" if n < 8 else "val" if n < 10 else "test", f"shoot {n}") for n in range(14)]


def test_a_given_split_is_followed(tmp_path):
    scenario = load("classes", write_catalogue(tmp_path, ["label", "split", "shoot"], GIVEN))
    sides = [sorted(numbers_of(scenario, rows)) for rows in sides_of(scenario)]
    assert sides == [list(range(8)), [8, 9], [10, 11, 12, 13]]


@pytest.mark.parametrize(
    ("leak", "link"),
    [((12, "a", "train", ""), "show the same image"), ((99, "a", "train", "Shoot 12"), "are linked by shoot")],
)
def test_a_given_split_that_leaks_is_refused_with_the_rows_named_or_is_mended(tmp_path, leak, link):
    folder = write_catalogue(tmp_path, ["label", "split", "shoot"], [*GIVEN, leak])
    with pytest.raises(UserError, match=link) as refusal:
        load("classes", folder, keep_together="shoot")
    assert "table.csv row 14 (test)" in str(refusal.value) and "table.csv row 16 (train)" in str(refusal.value)
    mended = load("classes", folder, keep_together="shoot", drop_leaks=True)
    sides = [sorted(file_numbers(mended, rows)) for rows in sides_of(mended)]
    assert sides == [list(range(8)), [8, 9], [10, 11, 12, 13]]


def test_a_split_that_trains_one_class_is_refused(tmp_path):
    folder = write_catalogue(tmp_path, ["label", "split"], [(0, "a", "train"), (1, "a", "test"), (2, "b", "test")])
    with pytest.raises(UserError, match="Only one class"):
        load("classes", folder)


@pytest.mark.parametrize("order", ["shuffled", "blurry", "repeated"])
def test_an_order_moves_the_examples_and_leaves_the_split_on_gqa_too(wardrobe, world, order):
    for make in (
        lambda **given: tiny_scenario(world, **given),
        lambda **given: load("attributes", wardrobe, **COLUMNS, **given),
        lambda **given: load("classes", wardrobe, label_column="garment", **given),
    ):
        by_group, other = make(), make(order=order, blurry_share=0.5)
        assert other.split_fingerprint() == by_group.split_fingerprint()
        visits = [sum(len(set(s.examples.groups[rows])) for rows in s.experiences) for s in (by_group, other)]
        assert visits[0] < visits[1]


@pytest.mark.parametrize(("given", "name"), [(COLUMNS, "attributes"), ({"label_column": "garment"}, "classes")])
def test_data_info_and_prepare_take_the_scenario_from_the_settings(wardrobe, own_home, given, name):
    info = colorfast.data_info(wardrobe, settings=given, progress=False)[name]
    assert sum(sum(info[part].values()) for part in ("sizes", "dropped", "unused")) == len(ITEMS)
    assert info["sizes"]["train"] == len(sides_of(load(name, wardrobe, **given))[0])
    options = [f"--set={setting}={value}" for setting, value in given.items()]
    prepared = CliRunner().invoke(main, ["data", "prepare", "--data", str(wardrobe), *options])
    assert info["data"]["fingerprint"] in prepared.output
    assert not (own_home / "registry.json").exists()


def test_without_columns_data_info_lists_those_that_it_found(wardrobe):
    result = CliRunner().invoke(main, ["data", "info", "--data", str(wardrobe)])
    assert result.exit_code == 1 and "'image', 'Garment', 'fabricType'" in result.output


@pytest.mark.parametrize(("name", "given"), [("attributes", COLUMNS), ("classes", {"label_column": "fabricType"})])
def test_a_run_learns_and_its_report_speaks_of_the_datas_own_labels(tmp_path, name, given):
    folder = write_catalogue(tmp_path / "data", list(COLUMNS.values()), ITEMS[:81])
    for number, _, fabric in ITEMS[:81]:
        image = picture(number)
        image.paste(("red", "lime", "blue")[FABRICS.index(fabric)], (0, 1, 8, 8))
        write(folder / f"images/{number}.png", encoded(image))
    chosen = given | {"image_size": 8, "lr": 0.01, "eval_points": 2}
    run = colorfast.run(
        name, "offline", model="mlp", data=folder, settings=chosen, out=tmp_path / "runs", progress=False
    )
    assert run.result["metrics"][run.result["description"]["headline"]] == 1
    report = (run.folder / "report.html").read_text()
    figures = [fromstring(b64decode(svg)) for svg in re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", report)]
    assert set(FABRICS) <= {text for figure in figures for text in figure.itertext()}
    assert "commonest fabric type" in report and "GQA" not in report


@pytest.mark.parametrize(
    ("column", "labels", "are_colours"),
    [("baseColour", "pq", True), ("label", ["Red", "navy blue"], True), ("label", ["orange", "apple"], False)],
)
def test_labels_count_as_colours_by_their_column_or_their_words(column, labels, are_colours):
    assert nouns.are_colours(column, list(labels)) == are_colours
