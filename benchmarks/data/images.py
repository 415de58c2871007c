"""Decoding images."""

from io import BytesIO

from PIL import Image

from colorfast.errors import UserError


def decode_image(content: bytes, location: str) -> Image.Image:
    try:
        return Image.open(BytesIO(content)).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"Cannot decode {location}: {reason}. Replace it with a whole copy.") from None
