"""Odd images, and boxes."""

import struct
from io import BytesIO
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from colorfast.benchmarks.data.images import decode_as_shown
from colorfast.benchmarks.data.tables import picture_store
from colorfast.errors import UserError
from image_files import encoded, picture, read, shown, write, write_pictures, write_table

COLOUR = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)


def decoded(content):
    return np.asarray(decode_as_shown(content, "it")).astype(int)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("pixels", [GREY, GREY.astype(np.uint16) * 257])
def test_greyscale_of_8_or_16_bits_keeps_its_shades(pixels, image_format):
    assert np.array_equal(decoded(encoded(Image.fromarray(pixels), image_format)), GREY_AS_RGB)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_keeps_its_colour(image_format):
    orange = Image.new("CMYK", (8, 8), (0, 128, 255, 0))
    assert np.abs(decoded(encoded(orange, image_format)) - (255, 127, 0)).max() <= 2


def test_what_is_transparent_is_white_whatever_lies_under_it():
    alpha = np.where(GREY > 127, 255, 0).astype(np.uint8)
    is_opaque = alpha[..., None] > 0
    assert np.array_equal(
        decoded(encoded(Image.fromarray(np.dstack([COLOUR, alpha])))), np.where(is_opaque, COLOUR, 255)
    )
    assert np.array_equal(
        decoded(encoded(Image.fromarray(np.dstack([GREY, alpha])))), np.where(is_opaque, GREY_AS_RGB, 255)
    )
    palette = Image.fromarray(alpha // 255)
    palette.putpalette([0, 0, 0, 200, 0, 0])
    assert np.array_equal(decoded(encoded(palette, "GIF", transparency=0)), np.where(is_opaque, (200, 0, 0), 255))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_an_exif_tag_turns_the_image_as_pillow_does(image_format):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        content = encoded(Image.fromarray(COLOUR), image_format, exif=exif)
        upright = ImageOps.exif_transpose(Image.open(BytesIO(content)))
        assert upright.size == ((10, 6) if orientation < 5 else (6, 10))
        assert np.array_equal(decoded(content), upright)


def test_a_turned_image_is_read_even_if_another_tag_has_the_wrong_type():
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    assert np.array_equal(decoded(encoded(Image.fromarray(COLOUR), exif=exif)), np.rot90(COLOUR, -1))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's remarks on damaged tags
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_gives_an_image_or_a_message(image_format, place, byte):
    content = bytearray(encoded(Image.fromarray(COLOUR), image_format))
    start = int(place * len(content))
    content[start:] = b"" if byte is None else bytes([byte]) + content[start + 1 :]
    try:
        assert decode_as_shown(bytes(content), "the file").mode == "RGB"
    except UserError as error:
        assert "the file" in str(error)


def test_unusable_images_are_counted_and_named_and_too_many_are_an_error(tmp_path):
    write_pictures(tmp_path, {f"{'ab'[number % 2]}/{number}.png": number for number in range(4)})
    whole = encoded(Image.fromarray(COLOUR), "JPEG")
    write(tmp_path / "a/cut.jpg", whole[:-40])
    write(tmp_path / "a/empty.jpg", b"")
    write(tmp_path / "a/float.tif", encoded(Image.fromarray(GREY.astype(np.float32)), "TIFF"))
    write(tmp_path / "b/really a png.jpg", encoded(picture(4)))
    images = read(tmp_path)
    assert shown(images) == [(0, "a"), (1, "b"), (2, "a"), (3, "b"), (4, "b")]
    assert images.dropped == {"image cannot be decoded": 2, "image has 32-bit or signed pixels": 1}
    assert "Dropped 2 (image cannot be decoded): a/cut.jpg, a/empty.jpg." in images.notes
    for number in range(3):
        write(tmp_path / f"b/{number}.heic", b"ftypheic")
    with pytest.raises(UserError, match="Most images cannot be used"):
        read(tmp_path)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_an_image_past_the_limit_is_refused_before_any_is_decoded(tmp_path, monkeypatch, side):
    write_pictures(tmp_path, {"a/1.png": 1, "b/2.png": 2})
    content = bytearray(encoded(picture(3)))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", crc32(content[12:29]))
    write(tmp_path / "b/huge.png", bytes(content))
    monkeypatch.setattr(picture_store, "decode_as_shown", lambda *_: pytest.fail("an image was decoded"))
    with pytest.raises(UserError, match=r"huge\.png has more than 80,000,000 pixels"):
        read(tmp_path)


def read_boxes(folder, header, boxes, **settings):
    write(folder / "1.png", encoded(Image.fromarray(COLOUR)))
    rows = [["1.png", label, *box] for label, box in enumerate(boxes)]
    write_table(folder / "t.csv", [["image", "label", *header], *rows])
    return read(folder, box_columns="+".join(header), **settings)


@pytest.mark.parametrize(
    ("header", "boxes", "box_format"),
    [
        (["x", "y", "w", "h"], [[1, 2, 4, 4], [6, -3, 9, 7], [10, 0, 4, 4], [""] * 4], None),
        (["xmin", "ymin", "xmax", "ymax"], [[1.2, 1.8, 5, 6], [6, -3, 15, 4], [3, 3, 3, 5], [""] * 4], None),
        (["bbox"], [["[1, 2, 4, 4]"], ["6 -3 9 7"], ["(0,0,-4,4)"], [""]], "xywh"),
    ],
)
def test_boxes_crop_are_clipped_and_stay_with_their_picture(tmp_path, header, boxes, box_format):
    images = read_boxes(tmp_path, header, boxes, box_format=box_format)
    crops = dict(zip(images.rows["label"], images.read(np.arange(2), 4), strict=True))
    assert np.array_equal(crops[0], COLOUR[2:6, 1:5]) and np.array_equal(crops[1], COLOUR[0:4, 6:10])
    assert images.dropped == {"no box": 1, "box has no area in the image": 1}
    assert images.rows["unit"].nunique() == 1


@pytest.mark.parametrize(
    ("header", "box", "message"),
    [
        (["box_cx", "box_cy", "box_w", "box_h"], [4, 4, 2, 2], "by their centre"),
        (["xmin", "xmax", "ymin", "ymax"], [1, 4, 2, 5], "do not show what they hold"),
        (["x", "y", "w", "h"], [0.1, 0.1, 0.5, 0.5], "fractions"),
        (["x", "y", "w", "h"], ["1,5", 1, 4, 4], r"row 2, the box is"),
    ],
)
def test_boxes_whose_meaning_is_unclear_are_refused(tmp_path, header, box, message):
    with pytest.raises(UserError, match=message):
        read_boxes(tmp_path, header, [box, box])
