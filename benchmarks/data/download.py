"""The official archives, fetched so that a download resumes and only a verified one gets its final name."""

import os
import time
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import requests
from filelock import Timeout
from tqdm import tqdm

from colorfast.benchmarks.data.catalog import DATA_SETS, register
from colorfast.benchmarks.data.source import ZIP_ERRORS
from colorfast.errors import UserError, unknown_name
from colorfast.progress import progress_bar
from colorfast.storage import check_room, digest_of, exists, home, locked, size_of, size_text

TRIES = 5  # in a row that get no further
PAUSE_SECONDS = 2.0  # after the first such try; it doubles
_PIECE = 2**16


class Archive(NamedTuple):
    place: str
    name: str
    size: int
    sha256: str | None  # with none published, the zip's own checksums are tested

    @property
    def first_bytes(self) -> bytes:
        return b"\x1f\x8b" if self.name.endswith(".gz") else b"PK"


_STANFORD, _CLEVR = "https://downloads.cs.stanford.edu/nlp/data", "https://dl.fbaipublicfiles.com/clevr"
_MNIST, _CIFAR = "https://ossci-datasets.s3.amazonaws.com/mnist", "https://www.cs.toronto.edu/~kriz"
ARCHIVES = {
    "gqa": [
        Archive(f"{_STANFORD}/gqa", "sceneGraphs.zip", 44_824_862,
                "59f6a3f6ac5227bac6cc615508e542dd546e309c7dbbdb666de05e42d7c51989"),
        Archive(f"{_STANFORD}/gqa", "images.zip", 21_817_965_542,
                "02ce5c49c793accd5305356de9c39a50f80a7aaac193b0203de30dbbc65bde62"),
    ],
    "clevr": [
        Archive(_CLEVR, "CLEVR_v1.0.zip", 19_021_600_724,
                "5cd61cf1096ed20944df93c9adb31e74d189b8459a94f54ba00090e5c59936d1"),
    ],
    "cogent": [Archive(_CLEVR, "CLEVR_CoGenT_v1.0.zip", 24_719_655_191, None)],
    "mnist": [
        Archive(_MNIST, "train-images-idx3-ubyte.gz", 9_912_422,
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"),
        Archive(_MNIST, "train-labels-idx1-ubyte.gz", 28_881,
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
        Archive(_MNIST, "t10k-images-idx3-ubyte.gz", 1_648_877,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
        Archive(_MNIST, "t10k-labels-idx1-ubyte.gz", 4_542,
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
    ],
    "cifar10": [
        Archive(_CIFAR, "cifar-10-python.tar.gz", 170_498_071,
                "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"),
    ],
    "cifar100": [
        Archive(_CIFAR, "cifar-100-python.tar.gz", 169_001_437,
                "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"),
    ],
    "glove": [
        Archive(_STANFORD, "glove.6B.zip", 862_182_613,
                "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb"),
    ],
}  # fmt: skip


def download_data(
    name: str, *, to: str | PathLike[str] | None = None, mirror: str | None = None, progress: bool = True
) -> list[Path]:
    """Fetch and verify the archives of a data set or of `glove`, and make a data set the default.

    `mirror` is the URL of a folder that holds the same files. The same call again resumes.
    """
    if name not in ARCHIVES:
        raise unknown_name("download", name, ARCHIVES)
    folder = (home() / "downloads" if to is None else Path(to).expanduser()).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / f".{name}.lock", wait=False))
        except Timeout:
            raise UserError(f"Another process is downloading {name} into {folder}. Wait for it.") from None
        missing = [archive for archive in ARCHIVES[name] if not exists(folder / archive.name)]
        left = sum(max(0, archive.size - size_of(_partial(folder, archive))) for archive in missing)
        if progress:
            total = sum(archive.size for archive in ARCHIVES[name])
            tqdm.write(f"{name} is {size_text(total)}, of which {size_text(left)} is still to go into {folder}.")
        check_room(folder, left, "The download", "name another folder with --to")
        for archive in ARCHIVES[name]:
            if archive in missing:
                _download(f"{(mirror or archive.place).rstrip('/')}/{archive.name}", archive, folder, progress)
            elif not _is_whole(folder / archive.name, archive, progress):
                raise UserError(f"{folder / archive.name} is not the official file. Move it away, or use --to.")
    paths = [folder / archive.name for archive in ARCHIVES[name]]
    if name in DATA_SETS:
        register(name, paths)
    return paths


def _download(url: str, archive: Archive, folder: Path, progress: bool) -> None:
    partial, idle_tries = _partial(folder, archive), 0
    with progress_bar(archive.name, archive.size, "B", done=size_of(partial), shown=progress) as bar:
        bar.unit_scale = True
        while (before := size_of(partial)) < archive.size:
            try:
                _fetch(url, archive, partial, bar)
                reason = "the connection closed early"
            except requests.RequestException as error:
                if isinstance(error, ValueError):
                    raise UserError(f"{url} is not an HTTP address. Give a mirror as https://HOST/FOLDER.") from None
                reason = _first_cause(error)
            idle_tries = 0 if size_of(partial) > before else idle_tries + 1
            if idle_tries == TRIES:
                raise UserError(
                    f"Cannot download {url}: {reason}. Check the network and repeat the command, which resumes, "
                    "or use --mirror."
                )
            if idle_tries:
                pause = PAUSE_SECONDS * 2 ** (idle_tries - 1)
                if progress:
                    tqdm.write(f"{archive.name}: {reason}. Trying again in {pause:g} s.")
                time.sleep(pause)
    if not _is_whole(partial, archive, progress):
        partial.unlink()
        raise UserError(f"What {url} sent fails its checksum, and was deleted. Try again, or use another --mirror.")
    partial.replace(folder / archive.name)


def _first_cause(error: BaseException) -> str:
    """Such as "Connection refused", which requests wraps in three layers of its own words."""
    if error.args and isinstance(error.args[0], BaseException):
        error = error.args[0]
    while error.__cause__:
        error = error.__cause__
    return getattr(error, "strerror", None) or str(error)


def _fetch(url: str, archive: Archive, partial: Path, bar: tqdm) -> None:
    have = size_of(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code >= 500 or response.status_code == 429:
            response.raise_for_status()  # worth another try
        start = have if response.status_code == 206 else 0  # a server may ignore the range
        wrong = UserError(
            f"{url} answers with {response.status_code} {response.reason} and something other than the archive of "
            f"{archive.size:,} bytes, perhaps an error page. Check the address and any proxy, or use --mirror."
        )
        announced = response.headers.get("Content-Length", str(archive.size - start))
        in_place = not start or response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        if response.status_code not in (200, 206) or announced != str(archive.size - start) or not in_place:
            raise wrong
        # Some servers call a .gz file's own compression an encoding, and requests would then unpack it.
        response.raw.headers.pop("Content-Encoding", None)
        # What is here is never cut, only written over, so a bad answer cannot lose it.
        partial.touch()
        with partial.open("r+b") as file:
            file.seek(start)
            for piece in response.iter_content(_PIECE):
                starts_wrong = file.tell() == 0 and not archive.first_bytes.startswith(piece[:2])
                if starts_wrong or file.tell() + len(piece) > archive.size:
                    raise wrong
                file.write(piece)
                bar.update(file.tell() - bar.n)
            file.flush()
            os.fsync(file.fileno())


def _is_whole(path: Path, archive: Archive, progress: bool) -> bool:
    if size_of(path) != archive.size:
        return False
    if progress:
        tqdm.write(f"Verifying {archive.name}.")
    if archive.sha256:
        return digest_of(path) == archive.sha256
    try:
        with ZipFile(path) as zipped:
            return zipped.testzip() is None
    except ZIP_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, so the download must not be deleted
            raise
        return False


def _partial(folder: Path, archive: Archive) -> Path:
    return folder / f"{archive.name}.partial"
