"""The official files, through torchvision's readers. Those want unpacked files, so they get copies in `scratch`."""

import gzip
import tarfile
import zlib
from hashlib import md5, sha256
from io import BytesIO
from pathlib import Path, PurePosixPath

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100
from torchvision.datasets.mnist import read_image_file, read_label_file

from colorfast.benchmarks.data.classic import CLASSIC_SETS, ClassicSet, spellings
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.scenarios.classic.images import ClassicImages
from colorfast.benchmarks.scenarios.labelled.classic_folders import read_classic_folders
from colorfast.errors import UserError

# Of the unpacked files. Fashion-MNIST and others have the same names and sizes.
MNIST_SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_LARGEST_FILE = 10**9  # unpacked; the largest official one has 0.16 GB
_GZIP_START = b"\x1f\x8b"
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)


def read_official(name: str, source: Source, scratch: Path) -> ClassicImages:
    if CLASSIC_SETS[name].is_folders_in(source):
        return ClassicImages.from_parts(*read_classic_folders(CLASSIC_SETS[name], source.paths), is_official=False)
    contents = _unpacked_files(name, source)
    if name == "mnist":
        return _read_mnist(contents, source, scratch)
    return _read_cifar(name, contents, source, scratch)


def _read_mnist(contents: dict[str, bytes], source: Source, scratch: Path) -> ClassicImages:
    arrays = []
    for file, content in contents.items():
        (scratch / file).write_bytes(content)
        read = read_image_file if "images" in file else read_label_file
        try:
            arrays.append(read(str(scratch / file)).numpy())
        except AssertionError, KeyError, RuntimeError, TypeError, ValueError:
            raise UserError(f"{file} in {source} is cut off, or is not in MNIST's format. Fetch it again.") from None
    pixels, labels = arrays[0::2], arrays[1::2]
    for part, part_pixels, part_labels in zip(("train", "t10k"), pixels, labels, strict=True):
        if part_pixels.shape != (len(part_labels), 28, 28) or part_labels.max() > 9:
            raise UserError(
                f"The {part} files in {source} hold images {list(part_pixels.shape)}, and {len(part_labels):,} labels "
                f"up to {part_labels.max()}. MNIST has one label from 0 to 9 for each image of 28x28. Fetch it again."
            )
    return ClassicImages.from_parts(
        [part[:, None] for part in pixels],
        labels,
        [str(digit) for digit in range(10)],
        is_official=all(sha256(content).hexdigest() == MNIST_SHA256[file] for file, content in contents.items()),
    )


def _read_cifar(name: str, contents: dict[str, bytes], source: Source, scratch: Path) -> ClassicImages:
    reader = CIFAR10 if name == "cifar10" else CIFAR100
    checksums = dict([*reader.train_list, *reader.test_list, (reader.meta["filename"], reader.meta["md5"])])
    (scratch / reader.base_folder).mkdir()
    for file, content in contents.items():
        if md5(content, usedforsecurity=False).hexdigest() != checksums[file]:
            raise UserError(
                f"{file} in {source} is not the official file of {CLASSIC_SETS[name].title}. It is not opened, as a "
                f"pickle can run code. Fetch the official one with `colorfast data download {name}`."
            )
        (scratch / reader.base_folder / file).write_bytes(content)
    parts = [reader(scratch, train=True), reader(scratch, train=False)]
    return ClassicImages.from_parts(
        [part.data.transpose(0, 3, 1, 2) for part in parts],
        [np.array(part.targets) for part in parts],
        list(parts[0].classes),
        is_official=True,
    )


def _unpacked_files(name: str, source: Source) -> dict[str, bytes]:
    """The content of each of the data set's files. An archive often lies beside its unpacked copy: they must agree."""
    data_set = CLASSIC_SETS[name]
    archived = _archived_files(data_set, source)
    contents = {}
    for file in data_set.files:
        copies = [_gunzipped(source, copy) for copy in spellings(file) if copy in source]
        copies += [archived[file]] if file in archived else []
        if not copies:
            raise source.missing_file_error(
                f"There is no {file} in {source}. Name a folder that holds all of {data_set.title}, packed or not, "
                f"or fetch it with `colorfast data download {name}`."
            )
        if any(copy != copies[0] for copy in copies):
            raise UserError(f"{source} holds {file} twice, packed and unpacked, and the two differ. Remove one.")
        contents[file] = copies[0]
    return contents


def _gunzipped(source: Source, name: str) -> bytes:
    content = source.read(name)
    if not content.startswith(_GZIP_START):  # whatever its name: browsers unpack a download and keep the .gz
        return content
    try:
        with gzip.open(BytesIO(content)) as file:
            content = file.read(_LARGEST_FILE + 1)
    except _UNPACKING_ERRORS as error:
        raise _cannot_unpack(source, name, error) from None
    if len(content) > _LARGEST_FILE:
        raise _cannot_unpack(source, name, f"it holds more than {_LARGEST_FILE:,} bytes")
    return content


def _archived_files(data_set: ClassicSet, source: Source) -> dict[str, bytes]:
    if not data_set.archive or data_set.archive not in source:
        return {}
    contents = {}
    try:
        with tarfile.open(fileobj=BytesIO(_gunzipped(source, data_set.archive)), mode="r:") as archive:
            for member in archive:
                file = PurePosixPath(member.name).name
                if file in data_set.files and member.isfile() and (opened := archive.extractfile(member)):
                    contents[file] = opened.read(_LARGEST_FILE)
    except _UNPACKING_ERRORS as error:
        raise _cannot_unpack(source, data_set.archive, error) from None
    return contents


def _cannot_unpack(source: Source, name: str, reason: object) -> UserError:
    return UserError(f"Cannot unpack {source.locate(name)}: {reason}. Fetch it again.")
