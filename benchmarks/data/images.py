"""Decoding images."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps

from colorfast.errors import UserError

DECODER = f"Pillow {PIL.__version__}"  # another release may decode or resize to other pixels
MOST_PIXELS = 80_000_000  # GQA's largest has under 2 million
_WEB_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF"]

# Pillow's own warning comes just past our limit, and would only repeat the error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BrokenImage(UserError):
    """The file was read, and holds no image that can be used."""


def decode_image(content: bytes, location: str) -> Image.Image:
    """The pixels as they are stored, in RGB."""
    with _opened(content, location, _WEB_FORMATS) as image:
        if image.mode.startswith("I"):  # converting would clip it to white
            raise UserError(f"{location} is a greyscale image of more than 8 bits. Save it with 8.")
        if image.mode == "P":  # a palette may have a transparent entry
            return image.convert("RGBA").convert("RGB")
        return image.convert("RGB")


def decode_as_shown(content: bytes, location: str) -> Image.Image:
    """The image as a viewer shows it, in RGB: upright, with 8 bits, and on white where it is transparent."""
    with _opened(content, location, [*_WEB_FORMATS, "TIFF", "PPM", "AVIF"]) as image:
        has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        if image.mode in ("I", "F") and not has_16_bits:
            raise BrokenImage(f"{location} has 32-bit or signed pixels, whose range is unknown. Save it with 8 or 16.")
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if has_16_bits:
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
        if image.has_transparency_data:
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def is_turned(image: Image.Image) -> bool:
    """Whether an EXIF tag tells viewers to rotate or mirror the stored pixels."""
    return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)


@contextmanager
def _opened(content: bytes, location: str, formats: Sequence[str]) -> Iterator[Image.Image]:
    """The size is checked in the header, before any pixel is decoded."""
    try:
        image = Image.open(BytesIO(content), formats=list(formats))
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise UserError(f"{location} has more than {MOST_PIXELS:,} pixels, the limit. Use a smaller image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise BrokenImage(f"Cannot decode {location}: {reason}. Replace it with a whole copy.") from None
