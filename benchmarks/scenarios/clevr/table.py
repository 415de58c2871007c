"""The questions of several CLEVR splits as one table, and its division into training, validation and tests."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from colorfast.benchmarks.data.clevr.feature_store import image_digest
from colorfast.benchmarks.data.clevr.question_store import open_questions
from colorfast.benchmarks.data.clevr.reader import UNKNOWN_PAIRS
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.settings import NonNegative, Share, setting

PAIR_NOVELTY = ("seen", "novel", "unknown")
UNKNOWN_WORD = 1  # after padding, which is 0


class QuestionTable:
    """Rows are questions, by split and then by image. The first split is the one that the first phase uses."""

    def __init__(self, source: Source, splits: Sequence[str], *, progress: bool) -> None:
        self.stores = stores = [open_questions(source, split, progress=progress) for split in splits]
        self.images = [name for store in stores for name in store.images]
        if len(set(self.images)) < len(self.images):
            name, count = Counter(self.images).most_common(1)[0]
            raise UserError(
                f"{name} is in {count} of the splits {', '.join(splits)} of {source}, so a test image could be "
                "trained on. Give each split its own images, with names of their own."
            )
        self.image_digests = [image_digest(source, store, progress=progress) for store in stores]

        self.first_images = np.cumsum([0, *(len(store.images) for store in stores)])
        first_rows = np.cumsum([0, *map(len, stores)])
        self.rows = {split: np.arange(*first_rows[index : index + 2]) for index, split in enumerate(splits)}
        self.image = np.concatenate([own.image + first for own, first in zip(stores, self.first_images, strict=False)])
        self.number, self.answer, self.kind, self.pairs, self.image_pairs = (
            np.concatenate([getattr(store, name) for store in stores])
            for name in ("number", "answer", "kind", "pairs", "image_pairs")
        )

        # Only the first split's words are known, so that a first phase does not depend on what is tested later.
        self.vocabulary = ["<padding>", "<unknown>", *stores[0].vocabulary]
        number_of = {word: number for number, word in enumerate(self.vocabulary)}
        longest = max(store.words.shape[1] for store in stores)
        self.words = np.zeros((len(self.image), longest), np.min_scalar_type(len(self.vocabulary)))
        for store, first in zip(stores, first_rows, strict=False):
            numbers = np.array([0, *(number_of.get(word, UNKNOWN_WORD) for word in store.vocabulary)], self.words.dtype)
            self.words[first : first + len(store), : store.words.shape[1]] = numbers[store.words]

    def fingerprint(self, splits: int | None = None) -> str:
        """Of the content of all splits, or of the first few."""
        parts = [store.fingerprint + digest for store, digest in zip(self.stores, self.image_digests, strict=True)]
        return sha256("".join(parts[:splits]).encode()).hexdigest()[:16]

    def ids(self, rows: np.ndarray) -> list[str]:
        pairs = zip(self.image[rows].tolist(), self.number[rows].tolist(), strict=True)
        return [f"{self.images[image]}/{number}" for image, number in pairs]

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
