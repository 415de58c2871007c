"""Labels that are written in paths: a folder for each label, or `path_pattern`."""

import re
from collections.abc import Collection, Sequence

from colorfast.benchmarks.data.tables.files import Entry, without_image_suffix
from colorfast.benchmarks.data.tables.listing import Listing, Record
from colorfast.benchmarks.data.tables.spelling import column_key, side_named, side_of_path, trimmed
from colorfast.errors import UserError

PATH_COLUMN = "image"
_PATTERN_ADVICE = "Say what each part of a path is, as in --set 'path_pattern={attribute}_{object}/{name}.jpg'."
_FIELD = re.compile(r"\{([^{}:/]+)(?::((?:[^{}]|\{[\d,]+\})+))?\}")  # {name} or {name:expression}
_MOST_FIELDS = 12


def read_label_folders(images: Sequence[Entry]) -> Listing:
    """The label is the one level of folders that varies, apart from any that is named train, validation or test."""
    folders = {tuple(image.path.split("/")[:-1]) for image in images}
    deepest = max(sorted(folders), key=len)
    labelled = {folder for folder in folders if len(folder) == len(deepest)}
    above = {folder[:depth] for folder in labelled for depth in range(len(deepest))}
    for folder in sorted(folders - labelled - above):
        if not side_named(folder[-1]):
            raise UserError(
                f"Images lie at different depths, in {'/'.join(folder)} and in {'/'.join(deepest)}, "
                "so it is unclear which folder is the label. Move them, or set path_pattern, as in {label}/*/*."
            )

    levels = [set(names) for names in zip(*labelled, strict=True)]
    side_levels = [level for level, names in enumerate(levels) if all(map(side_named, names))]
    label_levels = [level for level, names in enumerate(levels) if len(names) > 1 and level not in side_levels]
    if len(label_levels) != 1:
        problem = "several levels of folders could be the label" if label_levels else "no folders are named by label"
        raise UserError(
            f"There is no table, and {problem}: one image is {images[-1].path}. "
            f"Add a table with another --data, or set path_pattern. {_PATTERN_ADVICE}"
        )

    columns = [PATH_COLUMN, "label", "split"] if side_levels else [PATH_COLUMN, "label"]
    listing = Listing("the label folders", columns, advice=_PATTERN_ADVICE, is_table=False)
    side_level = max(side_levels, key=lambda level: len(levels[level]), default=None)
    for image in images:
        folder = tuple(image.path.split("/")[:-1])
        if folder not in labelled:
            listing.dropped["not in a label's folder"].append(image.path)
            continue
        cells = {PATH_COLUMN: image.place, "label": trimmed(folder[label_levels[0]])}
        if side_level is not None:
            cells["split"] = folder[side_level]
        listing.records.append(Record(image.path, cells, ""))
    return listing


def read_pattern(pattern: str, images: Sequence[Entry], wanted: Collection[str]) -> Listing:
    """A column for each field of a pattern that matches the end of a path, whatever the image's extension."""
    names = list(dict.fromkeys(field[1] for field in _FIELD.finditer(pattern)))
    keys = [column_key(name) for name in names]
    if not names or PATH_COLUMN in keys or len(_FIELD.findall(pattern)) + pattern.count("*") > _MOST_FIELDS:
        raise UserError(
            f"path_pattern needs 1 to {_MOST_FIELDS} fields, and none may be named {PATH_COLUMN}. {_PATTERN_ADVICE}"
        )
    shortest, longest = (_compile(pattern, names, laziness) for laziness in ("?", ""))
    listing = Listing("path_pattern", [PATH_COLUMN, *names], is_table=False)
    for image in images:
        path = without_image_suffix(image.path)
        if not (match := shortest.search(path)):
            listing.dropped["does not match path_pattern"].append(image.path)
            continue
        other_match = longest.search(path) or match
        cells = {PATH_COLUMN: image.place}
        for number, key in enumerate(keys):
            value, other = match[f"field{number}"], other_match[f"field{number}"]
            if value != other and key in wanted:
                raise UserError(
                    f"In {image.path}, {{{names[number]}}} could be {value!r} or {other!r}. Rename it, or say what "
                    f"a field may hold with a regular expression, as in {{{names[0]}:[^_]+}}."
                )
            cells[key] = trimmed(value)
        if side := side_of_path(path[: match.start() + 1]):
            cells.setdefault("split", side)
        listing.records.append(Record(image.path, cells, ""))
    if not listing.records:
        raise UserError(f"path_pattern={pattern} matches no image, such as {images[0].path}. {_PATTERN_ADVICE}")
    if not listing.has("split") and any("split" in record.cells for record in listing.records):
        listing.columns.append("split")
    return listing


def _compile(pattern: str, names: list[str], laziness: str) -> re.Pattern[str]:
    pattern = re.sub(r"\.(\*|\{ext\w*\})$", "", without_image_suffix(pattern)).removeprefix("./")
    expression, end, met = "", 0, set()
    for field in _FIELD.finditer(pattern):
        group = f"field{names.index(field[1])}"
        expression += _literal(pattern[end : field.start()], laziness)
        expression += f"(?P={group})" if group in met else f"(?P<{group}>{field[2] or f'[^/]+{laziness}'})"
        met.add(group)
        end = field.end()
    expression += _literal(pattern[end:], laziness)
    expression += "".join(f"(?P<field{number}>)" for number in range(len(met), len(names)))  # the extension's
    try:
        return re.compile(f"(?:^|/){expression}$")
    except re.PatternError as error:
        raise UserError(f"path_pattern holds a bad regular expression: {error.msg}. Correct it.") from None


def _literal(text: str, laziness: str) -> str:
    return f"[^/]*{laziness}".join(map(re.escape, text.replace("\\", "/").split("*")))
