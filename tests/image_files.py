"""Labelled images in the forms that people have. Each picture shows its own number, so a test can tell which it got."""

import csv
import json
from io import BytesIO

import numpy as np
from PIL import Image

from colorfast.benchmarks.data.tables.columns import TableSettings
from colorfast.benchmarks.data.tables.reader import read_labelled_images

PAIR_COLUMNS = {"attribute_column": "attribute", "object_column": "object"}


def picture(number, size=(8, 8)):
    return Image.new("RGB", size, (number % 256, number // 256, 77))


def encoded(image, image_format="PNG", **options):
    stream = BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_pictures(folder, numbers):
    """`numbers` maps paths to the number that each picture shows."""
    for path, number in numbers.items():
        write(folder / path, encoded(picture(number)))
    return folder


def write_table(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def write_json_lines(path, records):
    return write(path, "".join(json.dumps(record) + "\n" for record in records))


def write_catalogue(folder, header, rows):
    """A table whose rows each start with a picture's number, and the pictures. Equal numbers make exact copies."""
    write_pictures(folder / "images", {f"{row}.png": number for row, (number, *_) in enumerate(rows)})
    write_table(folder / "table.csv", [["image", *header], *([row, *cells] for row, (_, *cells) in enumerate(rows))])
    return folder


def read(*paths, columns=None, **settings):
    columns = columns or {"label_column": "label"}
    return read_labelled_images(paths, TableSettings(**settings), columns, progress=False)


def numbers_in(pixels):
    """From uint8 [images, height, width, 3]."""
    return (pixels[:, 0, 0, 0] + 256 * pixels[:, 0, 0, 1].astype(int)).tolist()


def shown(images, *columns):
    """For each example, sorted: the number in its stored pixels, its label, and its other `columns`."""
    numbers = numbers_in(images.read(np.arange(len(images.rows)), 8))
    labels = [images.label_names[label] for label in images.rows["label"]]
    return sorted(zip(numbers, labels, *(images.rows[column] for column in columns), strict=True))
