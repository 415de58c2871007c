"""Word vectors for object names, from a GloVe text file or one of the official zips."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import NamedTuple, TextIO
from unicodedata import normalize
from zipfile import ZipFile, is_zipfile

import numpy as np

from colorfast.benchmarks.data.source import ZIP_ERRORS, unreadable
from colorfast.errors import UserError

USUAL_WIDTH = 300
LONGEST_LINE = 100_000  # characters; GloVe's longest has under 4,000


class NameVectors(NamedTuple):
    vectors: np.ndarray  # [names, width]; zeros where `found` is false
    found: np.ndarray
    counts: dict[str, int]  # names with `all words`, `some words` and `no word` in the file


def name_vectors(path: Path, names: Sequence[str], width: int | None = None) -> NameVectors:
    """Each name's mean over those of its words that the file has. A hyphenated word it lacks counts as its parts."""
    wanted = {part for name in names for word in name.split() for part in (word, *word.split("-"))}
    table, width = _read(path, wanted, width)
    vectors, found = np.zeros((len(names), width), np.float32), np.zeros(len(names), bool)
    counts = Counter({"all words": 0, "some words": 0, "no word": 0})
    for index, name in enumerate(names):
        words = [part for word in name.split() for part in ([word] if word in table else word.split("-"))]
        known = [table[word] for word in words if word in table]
        counts["no word" if not known else "all words" if len(known) == len(words) else "some words"] += 1
        if known:
            vectors[index], found[index] = np.mean(known, axis=0), True
    if not found.any():
        raise UserError(f"{path} has no word of any object's name, such as {names[0]!r}. Give an English GloVe file.")
    return NameVectors(vectors, found, dict(counts))


def _read(path: Path, wanted: Collection[str], width: int | None) -> tuple[dict[str, np.ndarray], int]:
    table: dict[str, np.ndarray] = {}
    actual = 0
    with _open(path, width) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1):
            fields = line.strip("\n\t ").replace("\t", " ").split(" ")
            if fields == [""] or (number == 1 and re.fullmatch(r"\d+\s+\d+\s*", line)):  # word2vec's header
                continue
            actual = actual or len(fields) - 1
            try:
                if not 0 < actual < len(fields) or len(line) == LONGEST_LINE:
                    raise ValueError
                # The 840B file has a few "words" with spaces in them, so the numbers are counted from the end.
                if (
                    len(fields) > actual + 1
                    and fields[0] in wanted
                    and re.fullmatch(r"-?[\d.e-]*\d", fields[-actual - 1])
                ):
                    raise ValueError
                if (word := normalize("NFC", " ".join(fields[:-actual]))) in wanted or number == 1:
                    vector = np.asarray_chkfinite(fields[-actual:], np.float32)
                    if not np.array_equal(table.setdefault(word, vector), vector):
                        raise UserError(f"{path} has two different vectors for {word!r}. Remove one.")
            except ValueError:
                raise UserError(
                    f"Line {number:,} of {path} is not a word and {actual or 'its'} numbers, with a space between "
                    "each. Give a GloVe file or, if this is a cut-off download, fetch it again."
                ) from None
    if width and actual and width != actual:
        raise UserError(f"{path} has vectors of {actual} numbers, and embedding_dim is {width}. Leave that unset.")
    return table, actual


@contextmanager
def _open(path: Path, width: int | None) -> Iterator[TextIO]:
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".zip" or is_zipfile(path):
                archive = stack.enter_context(ZipFile(path))
                binary = archive.open(_member(archive, width))
            else:
                binary = path.open("rb")
            yield stack.enter_context(TextIOWrapper(binary, encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Give a GloVe file, saved as UTF-8.") from None
    except ZIP_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise unreadable(path, error) from None
        raise UserError(f"Cannot unpack {path}: {error}. Download it again.") from None


def _member(archive: ZipFile, width: int | None) -> str:
    """glove.6B.zip holds a file for each of four widths."""
    texts = [name for name in archive.namelist() if name.endswith(".txt") and not Path(name).name.startswith(".")]
    fitting = texts if len(texts) == 1 else [name for name in texts if f".{width or USUAL_WIDTH}d." in name]
    if len(fitting) != 1:
        raise UserError(
            f"{archive.filename} has no single file of {width or USUAL_WIDTH} numbers to a word, among: "
            f"{', '.join(texts) or 'no .txt file'}. Choose one with embedding_dim, or unpack it."
        )
    return fitting[0]
