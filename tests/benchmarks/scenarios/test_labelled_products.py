"""The real product photographs. Every eighth is used, with all the exact copies, to keep these tests quick."""

import csv
from collections import Counter
from hashlib import sha256
from io import BytesIO
from itertools import combinations
from pathlib import PurePosixPath
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

import colorfast
from image_files import write, write_json_lines, write_table

COLUMNS = {"object_column": "articleType", "attribute_column": "baseColour"}


@pytest.fixture
def products(real_samples):
    """Rows of the table, each with its file's `content`."""
    with ZipFile(real_samples / "products/images.zip") as archive:
        contents = {PurePosixPath(name).stem: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    copies = Counter(contents.values())
    with (real_samples / "products/styles.csv").open(newline="") as file:
        rows = [row | {"content": contents[row["id"]]} for row in csv.DictReader(file) if row["id"] in contents]
    return [row for number, row in enumerate(rows) if number % 8 == 0 or copies[row["content"]] > 1]


def load(data, name="attributes", **settings):
    return colorfast.build_scenario(name, data=data, settings=settings, progress=False)


def write_as_table(folder, products, **options):
    with ZipFile(write(folder / "images.zip", b""), "w") as archive:
        for row in products:
            archive.writestr(f"{row['id']}.jpg", row["content"])
    header = ["id", *COLUMNS.values()]
    write_table(folder / "styles.csv", [header, *([row[key] for key in header] for row in products)], **options)
    return folder


def contents_of(scenario, rows, products):
    by_id = {row["id"]: row for row in products}
    return [by_id[PurePosixPath(name).stem] for name in scenario.examples.ids(rows)]


def test_the_products_are_the_same_as_a_table_as_folders_and_as_json_lines(products, tmp_path):
    records = []
    for row in products:
        path = f"{row['baseColour']}_{row['articleType']}/{row['id']}.jpg"
        write(tmp_path / "folders" / path, row["content"])
        records.append({"file_name": path, "attribute": row["baseColour"], "object": row["articleType"]})
    scenarios = [
        load(write_as_table(tmp_path / "table", products[::-1], delimiter=";"), image_column="id", **COLUMNS),
        load(tmp_path / "folders", path_pattern="{attribute}_{object}/{name}.jpg"),
        load(write_json_lines(tmp_path / "folders/metadata.jsonl", records)),
    ]
    streams = []
    for scenario in scenarios:
        examples = scenario.examples
        rows = np.concatenate([*scenario.experiences, *scenario.test_sets.values()])
        truth = contents_of(scenario, rows, products)
        assert [examples.label_names[label] for label in examples.labels[rows]] == [r["baseColour"] for r in truth]
        assert [examples.group_names[group] for group in examples.groups[rows]] == [r["articleType"] for r in truth]
        streams.append(
            ([row["content"] for row in truth], sha256(examples.inputs(rows[:99], "cpu").contiguous().numpy()).digest())
        )
        assert len(examples) == len(products)
    assert streams[0] == streams[1] == streams[2]
    assert len({scenario.data["fingerprint"] for scenario in scenarios}) == 1


def test_no_product_picture_is_on_two_sides(products, tmp_path):
    folder = write_as_table(tmp_path, products)
    pixels = {row["id"]: Image.open(BytesIO(row["content"])).convert("RGB").tobytes() for row in products}
    assert len(set(pixels.values())) < len(pixels) - 200
    for seed, (name, columns) in enumerate([("attributes", COLUMNS), ("classes", {"label_column": "articleType"})]):
        scenario = load(folder, name, image_column="id", split_seed=seed, **columns)
        parts = (scenario.experiences, scenario.validation_sets.values(), scenario.test_sets.values())
        sides = [
            {pixels[row["id"]] for row in contents_of(scenario, np.concatenate([*part]), products)} for part in parts
        ]
        assert all(sides) and not any(one & other for one, other in combinations(sides, 2))
