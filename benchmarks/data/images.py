"""Decoding images."""

import warnings
from io import BytesIO

import PIL
from PIL import ExifTags, Image

from colorfast.errors import UserError

DECODER = f"Pillow {PIL.__version__}"  # another release may decode or resize to other pixels
MOST_PIXELS = 80_000_000  # GQA's largest has under 2 million

# Pillow's own warning comes just past our limit, and would only repeat the error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(content: bytes, location: str) -> Image.Image:
    try:
        image = Image.open(BytesIO(content), formats=["JPEG", "PNG", "WEBP", "BMP", "GIF"])
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if image.mode.startswith("I"):  # converting would clip it to white
            raise UserError(f"{location} is a greyscale image of more than 8 bits. Save it with 8.")
        if image.mode == "P":  # a palette may have a transparent entry
            return image.convert("RGBA").convert("RGB")
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise UserError(f"{location} has more than {MOST_PIXELS:,} pixels, the limit. Use a smaller image.") from None
    except (OSError, ValueError, SyntaxError) as error:
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"Cannot decode {location}: {reason}. Replace it with a whole copy.") from None


def is_turned(image: Image.Image) -> bool:
    """Whether an EXIF tag tells viewers to rotate or mirror the stored pixels."""
    return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
