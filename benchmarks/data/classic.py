"""MNIST and CIFAR: the names of their official files, and where a command finds them."""

from collections.abc import Sequence
from dataclasses import dataclass

from colorfast.benchmarks.data.catalog import BUILTIN, Data, DataChoice, _registered, _resolve, as_list
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError


@dataclass(frozen=True)
class ClassicSet:
    title: str
    files: Sequence[str]  # unpacked
    archive: str | None  # that holds them all; without one, each is gzipped alone
    classes: int
    shape: tuple[int, int, int]  # channels, height, width

    def copies_in(self, source: Source, file: str) -> list[str]:
        """The names under which `source` has this file. Some programs unpack `-idx3-` as `.idx3-`."""
        spellings = dict.fromkeys([file, file.replace("-idx", ".idx")])
        return [name for spelling in spellings for name in (spelling, f"{spelling}.gz") if name in source]

    def names_in(self, source: Source) -> list[str]:
        """All that `source` has of this data set."""
        archives = [self.archive] if self.archive and self.archive in source else []
        return archives + [name for file in self.files for name in self.copies_in(source, file)]


_MNIST_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_CIFAR10_FILES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch", "batches.meta"]
CLASSIC_SETS = {
    "mnist": ClassicSet("MNIST", _MNIST_FILES, None, 10, (1, 28, 28)),
    "cifar10": ClassicSet("CIFAR-10", _CIFAR10_FILES, "cifar-10-python.tar.gz", 10, (3, 32, 32)),
    "cifar100": ClassicSet("CIFAR-100", ["train", "test", "meta"], "cifar-100-python.tar.gz", 100, (3, 32, 32)),
}


def find_classic(choice: DataChoice, name: str) -> Data:
    """What `choice` names, else what was registered. There is no built-in world to fall back on."""
    named = as_list(choice) or _registered(name)
    if not named or BUILTIN in named:
        raise UserError(
            f"{CLASSIC_SETS[name].title} is not built in. Fetch it with `colorfast data download {name}`, "
            "or name your copy with --data PATH."
        )
    paths = _resolve(named)
    with Source(paths):  # refuses paths that cannot be read
        return Data((name,), is_builtin=False, paths=paths)
