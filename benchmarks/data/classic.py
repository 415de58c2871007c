"""MNIST and CIFAR: the names of their official files."""

from collections.abc import Sequence
from dataclasses import dataclass

from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.data.tables.files import is_image


@dataclass(frozen=True)
class ClassicSet:
    title: str
    files: Sequence[str]  # unpacked
    archive: str | None  # that holds them all; without one, each is gzipped alone
    classes: int
    shape: tuple[int, int, int]  # channels, height, width

    @property
    def telltale_names(self) -> list[str]:
        """Names that show a folder to hold this data set. CIFAR-100's `train`, `test` and `meta` could be anything."""
        names = [name for file in self.files if not file.isalpha() for name in spellings(file)]
        return [self.archive, *names] if self.archive else names

    def names_in(self, source: Source) -> list[str]:
        """All that `source` has of this data set: its official files or, without any, the images."""
        return self._official_names_in(source) or list(filter(is_image, source.names()))

    def is_folders_in(self, source: Source) -> bool:
        return not self._official_names_in(source) and any(map(is_image, source.names()))

    def _official_names_in(self, source: Source) -> list[str]:
        names = [self.archive, *(name for file in self.files for name in spellings(file))]
        return [name for name in names if name and name in source]


def spellings(file: str) -> list[str]:
    """The names that a file may have, gzipped or not. Some programs unpack `-idx3-` as `.idx3-`."""
    unpacked = dict.fromkeys([file, file.replace("-idx", ".idx")])
    return [name + suffix for name in unpacked for suffix in ("", ".gz")]


_MNIST_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_CIFAR10_FILES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch", "batches.meta"]
CLASSIC_SETS = {
    "mnist": ClassicSet("MNIST", _MNIST_FILES, None, 10, (1, 28, 28)),
    "cifar10": ClassicSet("CIFAR-10", _CIFAR10_FILES, "cifar-10-python.tar.gz", 10, (3, 32, 32)),
    "cifar100": ClassicSet("CIFAR-100", ["train", "test", "meta"], "cifar-100-python.tar.gz", 100, (3, 32, 32)),
}
