"""The questions of several CLEVR splits as one table, and its division into training, validation and tests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from msgspec import Meta

from colorfast.benchmarks.data.clevr.feature_store import ImageSet, image_digest
from colorfast.benchmarks.data.clevr.question_store import QuestionStore, open_question_file, open_questions
from colorfast.benchmarks.data.clevr.reader import UNKNOWN_PAIRS
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.settings import NonNegative, Share, setting

PAIR_NOVELTY = ("seen", "novel", "unknown")
UNKNOWN_WORD = 1  # after padding, which is 0


def word_numbers(words: Sequence[str], vocabulary: Sequence[str]) -> list[int]:
    number_of = {word: number for number, word in enumerate(vocabulary)}
    return [number_of.get(word, UNKNOWN_WORD) for word in words]


@dataclass
class _OtherImages:
    """Images that only the extra test sets ask about."""

    split: str
    images: list[str]


class QuestionTable:
    """Rows are questions, by split and then by image. The first split is the one that the first phase uses.

    The rows of `extra_test_sets`, which are question files by name, come last and change nothing before them.
    """

    def __init__(
        self,
        source: Source,
        splits: Sequence[str],
        *,
        extra_test_sets: Mapping[str, Path] | None = None,
        vocabulary: Sequence[str] | None = None,
        progress: bool,
    ) -> None:
        self.stores = [open_questions(source, split, progress=progress) for split in splits]
        self._extra_files = extra_test_sets or {}
        self._extra_stores = [
            open_question_file(path, name, source, splits[1:], progress=progress)
            for name, path in self._extra_files.items()
        ]
        self._index_images(source)
        self.image_digests = [image_digest(source, images, progress=progress) for images in self.image_sets]

        stores = [*self.stores, *self._extra_stores]
        first_rows = np.cumsum([0, *map(len, stores)])
        rows = {store.split: np.arange(*first_rows[index : index + 2]) for index, store in enumerate(stores)}
        self.rows = {split: rows[split] for split in splits}
        self.extra_rows = {name: rows[name] for name in self._extra_files}
        self.number, self.answer, self.kind, self.pairs = (
            np.concatenate([getattr(store, name) for store in stores]) for name in ("number", "answer", "kind", "pairs")
        )
        self.image_pairs = np.concatenate([store.image_pairs for store in self.stores])
        # Only the first split's words are known, so that a first phase does not depend on what is tested later.
        self.vocabulary = vocabulary or ["<padding>", "<unknown>", *stores[0].vocabulary]
        self._index_words(stores, first_rows)
        self.refuse_extra_questions_about(self.rows[splits[0]], f"in the training split, {splits[0]}")

    def _index_images(self, source: Source) -> None:
        split_files = [source.image_name(name) for store in self.stores for name in store.images]
        if len(set(split_files)) < len(split_files):
            name, count = Counter(split_files).most_common(1)[0]
            raise UserError(
                f"{name} is in {count} of the splits {', '.join(store.split for store in self.stores)} of {source}, "
                "so a test image could be trained on. Give each split its own images, with names of their own."
            )
        extra_files: set[str] = set()
        for store in self._extra_stores:
            files = [source.image_name(name) for name in store.images]
            if missing := [name for name in files if name not in source]:
                raise source.missing_file_error(
                    f"{len(missing):,} of the {len(files):,} images that {self._extra_files[store.split]} asks about "
                    f"are not in {source}, such as {missing[0]}. Add them with another --data, or remove those "
                    "questions."
                )
            extra_files.update(files)
        other_files = sorted(extra_files.difference(split_files))

        self.image_sets: list[ImageSet] = [*self.stores]
        if other_files:
            self.image_sets.append(_OtherImages("extra", other_files))
        self.images = [name for image_set in self.image_sets for name in image_set.images]
        self.first_images = np.cumsum([0, *(len(image_set.images) for image_set in self.image_sets)])
        index_of = {name: index for index, name in enumerate(split_files + other_files)}
        self.image = np.concatenate(
            [
                np.array([index_of[source.image_name(name)] for name in store.images])[store.image]
                for store in (*self.stores, *self._extra_stores)
            ]
        )

    def _index_words(self, stores: Sequence[QuestionStore], first_rows: np.ndarray) -> None:
        self.most_words = max(store.words.shape[1] for store in self.stores)  # an extra question may have more
        width = max(store.words.shape[1] for store in stores)
        self.words = np.zeros((len(self.image), width), np.min_scalar_type(len(self.vocabulary)))
        for store, first in zip(stores, first_rows, strict=False):
            numbers = np.array([0, *word_numbers(store.vocabulary, self.vocabulary)], self.words.dtype)
            self.words[first : first + len(store), : store.words.shape[1]] = numbers[store.words]

    def refuse_extra_questions_about(self, trained: np.ndarray, where: str) -> None:
        """Refuse an extra test set that shares an image with the rows `trained`. `where` describes those images."""
        for name, rows in self.extra_rows.items():
            leaked = rows[np.isin(self.image[rows], self.image[trained])]
            if len(leaked):
                raise UserError(
                    f"{len(leaked):,} of the {len(rows):,} questions in {self._extra_files[name]} are about images "
                    f"{where}, such as {self.images[self.image[leaked[0]]]}. A test set cannot use images that are "
                    "trained on. Remove those questions, or choose a scenario that only tests on their images."
                )

    def fingerprint(self, splits: int | None = None) -> str:
        """Of the content of the first few splits, or of all splits and the extra test sets."""
        parts = [store.fingerprint + digest for store, digest in zip(self.stores, self.image_digests, strict=False)]
        parts += [store.fingerprint for store in self._extra_stores]
        parts += self.image_digests[len(self.stores) :]
        return sha256("".join(parts[:splits]).encode()).hexdigest()[:16]

    def ids(self, rows: np.ndarray) -> list[str]:
        """`image/question_index`. Where that is not unique, as in joined files, later ones end in `-2`, `-3`, ..."""
        ids = []
        for image, number, repeat in zip(
            self.image[rows].tolist(), self.number[rows].tolist(), self._repeats[rows].tolist(), strict=True
        ):
            suffix = f"-{repeat + 1}" if repeat else ""
            ids.append(f"{self.images[image]}/{number}{suffix}")
        return ids

    def keys(self, rows: np.ndarray) -> list[str]:
        """The image's name and the question's number, length and answer. They do not depend on the vocabulary."""
        lengths = np.count_nonzero(self.words[rows], axis=1)
        numbers = np.column_stack([self.number[rows], lengths, self.answer[rows]]).tolist()
        return [f"{self.images[image]} {rest}" for image, rest in zip(self.image[rows].tolist(), numbers, strict=True)]

    @cached_property
    def _repeats(self) -> np.ndarray:
        """For each row, how many earlier rows have its image and its number."""
        questions = pd.DataFrame({"image": self.image, "number": self.number})
        return questions.groupby(["image", "number"], sort=False).cumcount().to_numpy()

    def pair_novelty(self, trained: np.ndarray) -> np.ndarray:
        """For each row, an index into PAIR_NOVELTY: does it touch a pair that the images of `trained` lack?"""
        seen_by_image = self.image_pairs[self.image[trained]]
        seen = np.bitwise_or.reduce(seen_by_image[seen_by_image != UNKNOWN_PAIRS])
        is_novel = (self.pairs & ~seen) != 0
        # A training image without a scene could hold any pair.
        is_unknown = (self.pairs == UNKNOWN_PAIRS) | (is_novel & (seen_by_image == UNKNOWN_PAIRS).any())
        return np.where(is_unknown, 2, is_novel)


@dataclass(kw_only=True, eq=False)
class FirstPhaseSplit:
    validation: Share = setting(0.1, "Share of the training split kept for validation.")
    split_by: Literal["image", "question"] = setting("image", "`question`, the authors' way, shares images with tests.")
    split_seed: NonNegative = setting(0, "Chooses the validation and fine-tuning data.")

    def first_phase(self, table: QuestionTable) -> tuple[np.ndarray, np.ndarray]:
        """Rows to train on, and rows to validate on."""
        validation, train = self._divide(table, next(iter(table.rows.values())), self.validation, "validation")
        return train, validation

    def _divide(self, table: QuestionTable, rows: np.ndarray, share: float, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The nearest whole share of the images, or of the questions, and the rest."""
        units, unit_of = np.unique(table.image[rows] if self.split_by == "image" else rows, return_inverse=True)
        count = int(share * len(units) + 0.5)
        if count == len(units):
            raise UserError(f"{name}={share} takes every one of {len(units):,} {self.split_by}s. Lower it.")
        is_taken = generator(self.split_seed, name).permutation(len(units))[unit_of] < count
        return rows[is_taken], rows[~is_taken]


@dataclass(kw_only=True, eq=False)
class TransferSplit(FirstPhaseSplit):
    finetune_share: Annotated[float, Meta(gt=0, lt=1)] = setting(0.2, "Share of valB to fine-tune on.")
    finetune_validation: Share = setting(0.2, "Share of that which evaluate_on=validation tests on instead.")

    def second_phase(self, table: QuestionTable, *, validating: bool) -> tuple[np.ndarray, np.ndarray]:
        """Rows of valB to train on, and rows to evaluate on. Validation never uses a row of the test."""
        train, tested = self._divide(table, table.rows["valB"], self.finetune_share, "finetune_share")
        if not len(train):
            raise UserError(f"finetune_share={self.finetune_share} leaves nothing of valB to fine-tune on. Raise it.")
        if validating:
            tested, train = self._divide(table, train, self.finetune_validation, "finetune_validation")
        return train, tested
