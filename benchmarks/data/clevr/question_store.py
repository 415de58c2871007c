"""The prepared questions of one CLEVR split: tokenised once, and in an order that is not the file's."""

import json
from array import array
from collections import defaultdict
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path

import numpy as np

from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.source import Source
from colorfast.progress import progress_bar
from colorfast.storage import atomic_file, build_once, damaged_store, home

VERSION = 1  # raise it when the reader or the layout changes, so that old stores are not reused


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
    key = sha256(repr((VERSION, split)).encode())
    for name in (clevr.question_file(split), clevr.scene_file(split)):
        key.update(source.read(name) if name in source else b"")
    folder = home() / "stores" / f"questions-{key.hexdigest()[:16]}"
    return QuestionStore(build_once(folder, partial(_fill, source, split, progress)))


def _fill(source: Source, split: str, progress: bool, folder: Path) -> None:
    scenes = clevr.read_scenes(source, clevr.scene_file(split))
    # Words and images are numbered as they come, and renumbered in sorted order afterwards.
    word_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    image_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    tokens, fields = array("i"), array("q")
    with progress_bar(f"Reading {split}", None, "questions", shown=progress) as bar:
        for image, number, words, answer, kind, pairs in clevr.read_questions(
            source, clevr.question_file(split), scenes
        ):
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
