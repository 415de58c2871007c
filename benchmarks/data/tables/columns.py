"""The settings that say how to read a user's labelled images."""

import re
from dataclasses import dataclass
from types import EllipsisType
from typing import Literal

from colorfast.settings import setting

USUAL_IMAGE_COLUMNS = ("image", "file_name", "image_path", "file_path", "path", "file", "image_name", "image_id")


def _only_finds_files(value: object) -> EllipsisType:
    """The data's fingerprint covers the images and labels that such a setting leads to."""
    return ...


@dataclass(kw_only=True, eq=False)
class TableSettings:
    image_column: str | None = setting(
        None,
        "Holds a path, a file name or an id. None looks for `image`, `file_name`, `path` and the like.",
        compared_as=_only_finds_files,
    )
    path_pattern: str | None = setting(
        None, "Makes columns from paths, as in {attribute}_{object}/{name}.jpg.", compared_as=_only_finds_files
    )
    split_column: str = setting("split", "Holds train, validation or test. Without it, or with `none`, one is drawn.")
    keep_together: str | None = setting(None, "A column whose equal rows stay on one side of every split.")
    box_columns: str | None = setting(None, "Crop to these four columns of pixels, as in x+y+width+height.")
    box_format: Literal["xywh", "xyxy"] | None = setting(None, "A corner and a size, or two corners. None: by name.")
    ignore_labels: str | None = setting(None, "Drop the rows that have one of these labels, as in NA+Multi.")
    merge_spellings: bool = setting(True, "Count labels that differ only in case or spacing as one.")


def listed(value: str | None) -> list[str]:
    """The items of a setting that holds several. A sweep needs + between them, as its commas separate values."""
    return [item.strip() for item in re.split("[+,]", value or "") if item.strip()]
