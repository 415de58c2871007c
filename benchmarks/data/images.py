"""Decoding images."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import IO

import numpy as np
import PIL
from PIL import ExifTags, Image

from colorfast.errors import UserError

DECODER = f"Pillow {PIL.__version__}"  # another release may decode or resize to other pixels
MOST_PIXELS = 80_000_000  # GQA's largest has under 2 million
_WEB_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF"]
_ALL_FORMATS = [*_WEB_FORMATS, "TIFF", "PPM", "AVIF"]
# By EXIF orientation. Pillow's exif_transpose also writes the tags back, which fails on some cameras' files.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own warning comes just past our limit, and would only repeat the error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BrokenImage(UserError):
    """The file was read, and holds no image that can be used."""


class UnknownRange(BrokenImage):
    """Its pixels are 32-bit or signed numbers, so nothing says which value is white."""


def decode_image(content: bytes, location: str) -> Image.Image:
    """The pixels as they are stored, in RGB."""
    with _opened(BytesIO(content), location, _WEB_FORMATS) as image:
        if image.mode.startswith("I"):  # converting would clip it to white
            raise UserError(f"{location} is a greyscale image of more than 8 bits. Save it with 8.")
        if image.mode == "P":  # a palette may have a transparent entry
            return image.convert("RGBA").convert("RGB")
        return image.convert("RGB")


def decode_as_shown(content: bytes, location: str) -> Image.Image:
    """The image as a viewer shows it, in RGB: upright, with 8 bits, and on white where it is transparent."""
    with _opened(BytesIO(content), location, _ALL_FORMATS) as image:
        has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        if image.mode in ("I", "F") and not has_16_bits:
            raise UnknownRange(f"{location} has 32-bit or signed pixels. Save it with 8 or 16 bits.")
        image.load()  # which turns a TIFF, and removes its tag
        if is_turned(image):
            image = image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
        if has_16_bits:
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
        if image.has_transparency_data:
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def stored_size(stream: IO[bytes], location: str) -> tuple[int, int]:
    """The width and height, from the header alone."""
    with _opened(stream, location, _ALL_FORMATS) as image:
        return image.size


def is_turned(image: Image.Image) -> bool:
    """Whether an EXIF tag tells viewers to rotate or mirror the stored pixels."""
    return image.getexif().get(ExifTags.Base.Orientation) in _TURNS


@contextmanager
def _opened(stream: IO[bytes], location: str, formats: Sequence[str]) -> Iterator[Image.Image]:
    """The size is checked in the header, before any pixel is decoded."""
    try:
        image = Image.open(stream, formats=list(formats))
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise UserError(f"{location} has more than {MOST_PIXELS:,} pixels, the limit. Use a smaller image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error) as error:
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise BrokenImage(f"Cannot decode {location}: {reason}. Replace it with a whole copy.") from None
