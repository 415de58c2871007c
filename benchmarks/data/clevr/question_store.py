"""The prepared questions of one CLEVR split: tokenised once, and in an order that is not the file's."""

import json
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path

import numpy as np

from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr.programs import Scene
from colorfast.benchmarks.data.source import Source
from colorfast.code_digest import code_digest, module_digests
from colorfast.home import home
from colorfast.progress import progress_bar
from colorfast.storage import atomic_file, build_once, damaged_store


class QuestionStore:
    """Questions sorted by image. Each array has a row for each question, except `image_pairs`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            summary = json.loads((folder / "store.json").read_bytes())
            table = np.load(folder / "questions.npy")
            self.words = np.load(folder / "words.npy")  # 0 pads; n is vocabulary[n - 1]
        except (OSError, ValueError, EOFError) as error:
            raise damaged_store(folder, error) from None
        self.image, self.number, self.answer, self.kind, self.pairs = table.T  # as in clevr.Question
        self.split: str = summary["split"]
        self.vocabulary: list[str] = summary["vocabulary"]
        self.images: list[str] = summary["images"]
        self.image_pairs = np.array(summary["image_pairs"])  # the shape-colour pairs in each image
        self.fingerprint: str = summary["fingerprint"]  # of content alone: the same for a re-saved file

    def __len__(self) -> int:
        return len(self.words)


def open_questions(source: Source, split: str, *, progress: bool = True) -> QuestionStore:
    """The store of one split, built first if its files have not been prepared as they now are."""
    return _open(split, source, clevr.question_file(split), source, [split], progress)


def open_question_file(
    path: Path, name: str, source: Source, splits: Sequence[str], *, progress: bool = True
) -> QuestionStore:
    """The store of a question file that is no split of the data. Its scenes are those of `splits` in `source`."""
    with Source([path]) as file_source:
        return _open(name, file_source, path.name, source, splits, progress)


def _open(
    split: str, source: Source, file_name: str, scene_source: Source, scene_splits: Sequence[str], progress: bool
) -> QuestionStore:
    scene_files = [name for name in map(clevr.scene_file, scene_splits) if name in scene_source]
    key = sha256(repr((code_digest(__name__), split)).encode())
    key.update(source.read(file_name))
    for name in scene_files:
        key.update(scene_source.read(name))
    folder = home() / "stores" / f"questions-{key.hexdigest()[:16]}"
    fill = partial(_fill, split, source, file_name, scene_source, scene_files, progress)
    return QuestionStore(build_once(folder, fill, made_by=module_digests(__name__), progress=progress))


def _fill(
    split: str,
    source: Source,
    file_name: str,
    scene_source: Source,
    scene_files: Sequence[str],
    progress: bool,
    folder: Path,
) -> None:
    scenes: dict[str, Scene] = {}
    for name in scene_files:
        scenes |= clevr.read_scenes(scene_source, name)
    # Words and images are numbered as they come, and renumbered in sorted order afterwards.
    word_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    image_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    tokens, fields = array("i"), array("q")
    with progress_bar(f"Reading {split}", None, "questions", shown=progress) as bar:
        for image, number, words, answer, kind, pairs in clevr.read_questions(source, file_name, scenes):
            tokens.extend(map(word_numbers.__getitem__, words))
            fields.extend((image_numbers[image], number, answer, kind, pairs, len(words)))
            bar.update()

    table, lengths = np.split(np.array(fields).reshape(-1, 6), [5], axis=1)
    vocabulary, word_ranks = np.unique(list(word_numbers), return_inverse=True)
    images, image_ranks = np.unique(list(image_numbers), return_inverse=True)
    table[:, 0] = image_ranks[table[:, 0]]
    matrix = np.zeros((len(table), lengths.max()), np.min_scalar_type(len(vocabulary)))
    matrix[np.arange(lengths.max()) < lengths] = 1 + word_ranks[np.array(tokens)]
    order = np.lexsort((table[:, 1], table[:, 0]))

    summary = {
        "split": split,
        "vocabulary": vocabulary.tolist(),
        "images": images.tolist(),
        "image_pairs": [
            scenes[image].pairs(scenes[image].everything) if image in scenes else clevr.UNKNOWN_PAIRS
            for image in images.tolist()
        ],
    }
    fingerprint = sha256(json.dumps(summary).encode())
    for name, values in (("questions.npy", table[order]), ("words.npy", matrix[order])):
        fingerprint.update(values.tobytes())
        with atomic_file(folder / name) as file:
            np.save(file, values)
    with atomic_file(folder / "store.json") as file:
        file.write(json.dumps(summary | {"fingerprint": fingerprint.hexdigest()}).encode())
