"""Which form a user's labelled images have."""

from collections.abc import Collection, Sequence
from pathlib import Path
from posixpath import basename, dirname

from colorfast.benchmarks.data.source import TABLE_SUFFIXES, Source
from colorfast.benchmarks.data.tables import czsl
from colorfast.benchmarks.data.tables.files import Entry, is_image, list_files, names_a_table
from colorfast.benchmarks.data.tables.listing import Listing
from colorfast.benchmarks.data.tables.paths import read_label_folders, read_pattern
from colorfast.benchmarks.data.tables.sheets import read_tables
from colorfast.errors import UserError

_RUN_TABLES = ("counts.csv", "predictions.csv")  # runs may lie in the data's folder


def open_source(paths: Sequence[Path]) -> Source:
    """If only tables are named, the images are looked for beside them."""
    tables = list(filter(names_a_table, paths))
    places = [path for path in paths if path not in tables]
    return Source([*tables, *(places or dict.fromkeys(table.parent for table in tables))])


def may_have_labels(source: Source) -> bool:
    """Whether there is a table, the CZSL layout, or images in more than one folder."""
    if any(map(names_a_table, source.paths)):
        return True
    files = list_files(source)
    if any(_is_table(entry.path) or entry.place.endswith((czsl.METADATA, *czsl.PAIR_FILES)) for entry in files):
        return True
    return len({dirname(entry.path) for entry in files if is_image(entry.path)}) > 1


def read_listing(source: Source, files: Sequence[Entry], pattern: str | None, wanted: Collection[str]) -> Listing:
    """From the pattern, else the named tables, else the CZSL layout, else the tables found, else label folders."""
    images = [entry for entry in files if is_image(entry.path)]
    named_places = {path.as_posix() for path in source.paths}
    named = [entry for entry in files if entry.place in named_places]
    if other := next((entry for entry in named if not names_a_table(Path(entry.place))), None):
        raise UserError(f"{other.file} is no table that can be read. Save it as one of {', '.join(TABLE_SUFFIXES)}.")
    if named and pattern:
        raise UserError(f"path_pattern takes the place of a table. Leave out either it or {named[0].file}.")
    if named:
        return read_tables(named, wanted)
    if not images:
        raise source.missing_file_error(f"There is no image in {source}. Add their folder or zip with another --data.")
    if pattern:
        return read_pattern(pattern, images, wanted)
    metadata = [entry for entry in files if basename(entry.path) == czsl.METADATA]
    if len(metadata) > 1:
        raise UserError(f"There are several data sets: {metadata[0].file} and {metadata[1].file}. Name one's folder.")
    if metadata:
        return czsl.read_czsl(metadata[0], files)
    if pair_file := next((entry for entry in files if entry.place.endswith(czsl.PAIR_FILES[0])), None):
        raise UserError(f"{pair_file.file} comes without {czsl.METADATA}, which holds the split. Add that file.")
    if tables := [entry for entry in files if _is_table(entry.path) and basename(entry.path) not in _RUN_TABLES]:
        return read_tables(tables, wanted)
    return read_label_folders(images)


def _is_table(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)
