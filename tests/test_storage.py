import errno
import fcntl
import os
import shutil
import threading
from pathlib import Path

import pytest
from filelock import Timeout
from tqdm import tqdm

from colorfast import storage
from colorfast.errors import NoRoom, UserError

FILES = {"table.csv": b"a\nb\nc\n", "images/1.jpg": b"0123456789"}


@pytest.fixture
def build():
    def fill(folder):
        build.calls += 1
        (folder / "images").mkdir()
        for name, content in FILES.items():
            (folder / name).write_bytes(content)

    def build(folder):
        storage.build_once(folder, fill)
        return {name: (folder / name).read_bytes() for name in FILES}

    build.calls = 0
    return build


def cut(path):
    path.write_bytes(path.read_bytes()[:4])


def overwrite_unseen(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("name", [*FILES, storage.MANIFEST])
@pytest.mark.parametrize("damage", [cut, overwrite_unseen, Path.unlink])
def test_a_damaged_folder_is_built_again(tmp_path, build, name, damage):
    build(tmp_path / "store")
    damage(tmp_path / "store" / name)
    assert build(tmp_path / "store") == build(tmp_path / "store") == FILES
    assert build.calls == 2


def test_a_copied_folder_is_verified_once_and_not_rebuilt(tmp_path, build, monkeypatch):
    build(tmp_path / "store")
    shutil.copytree(tmp_path / "store", tmp_path / "copy", copy_function=shutil.copy)
    read, checksum = [], storage._file_checksum
    monkeypatch.setattr(storage, "_file_checksum", lambda path: read.append(path.name) or checksum(path))
    build(tmp_path / "copy")
    build(tmp_path / "copy")
    assert build.calls == 1 and read.count("1.jpg") == 1


@pytest.mark.parametrize("name", ["rows.bin", "rows.journal"])
@pytest.mark.parametrize("damage", [cut, overwrite_unseen])
def test_resuming_writes_damaged_chunks_again(tmp_path, name, damage):
    def write(chunk, file):
        file.write(bytes(chunk))
        return sum(chunk)

    def chunks():
        return storage.write_in_chunks(tmp_path / "rows.bin", range(1, 13), 3, write, tqdm(disable=True))

    stopped = chunks()
    assert [next(stopped) for _ in range(3)] == [6, 15, 24]
    stopped.close()
    damage(tmp_path / name)
    assert list(chunks()) == [6, 15, 24, 33]
    assert (tmp_path / "rows.bin").read_bytes() == bytes(range(1, 13))


def test_exists_raises_when_it_cannot_tell(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    assert [storage.exists(tmp_path / name) for name in ("file", "none", "file/below")] == [True, False, False]
    with pytest.raises(OSError, match="symbolic links"):
        storage.exists(tmp_path / "loop")


def test_a_held_lock_is_refused_or_waited_for_aloud(tmp_path):
    events, is_waiting = [], threading.Event()

    def second():
        with storage.locked(tmp_path / "lock", on_wait=is_waiting.set):
            events.append("second")

    with storage.locked(tmp_path / "lock", on_wait=lambda: events.append("waited")):
        with pytest.raises(Timeout), storage.locked(tmp_path / "lock", wait=False):
            pass
        thread = threading.Thread(target=second)
        thread.start()
        assert is_waiting.wait(10)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(UserError, match=r"cannot lock files.*COLORFAST_HOME"), storage.locked(tmp_path / "lock"):
        pass


def test_a_small_shortfall_is_not_given_as_zero(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=900)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(NoRoom, match=r"needs 2\.50 MB more.* 900 bytes free"):
        storage.check_room(tmp_path, 2_500_000, "It")
