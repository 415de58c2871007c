import errno
import os
import shutil
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_ZSTANDARD, ZipFile

import pytest

from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.data.glove import name_vectors
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError


@pytest.mark.parametrize("method", [ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA, ZIP_ZSTANDARD])
def test_a_damaged_member_is_named_whatever_its_compression(tmp_path, method):
    path = tmp_path / "words.zip"
    with ZipFile(path, "w", method) as archive:
        archive.writestr("a.txt", "".join(f"word{number} {number} 1\n" for number in range(500)))
    content = bytearray(path.read_bytes())
    content[39:60] = b"\xff" * 21
    path.write_bytes(content)
    with Source([path]) as source, pytest.raises(UserError, match=r"Cannot unpack a\.txt"):
        source.read("a.txt")
    with pytest.raises(UserError, match="Cannot unpack"):
        name_vectors(path, ["word1"])


def test_an_unreadable_folder_is_not_taken_for_an_empty_one(cogent_copy, monkeypatch):
    scandir = os.scandir

    def refuse_scenes(path):
        if str(path).endswith("scenes"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_scenes)
    with pytest.raises(UserError, match=r"Cannot read .*scenes: Permission denied"):
        find_data(cogent_copy, ["cogent"])


def test_an_unreadable_path_is_not_said_to_be_absent(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(UserError, match=r"Cannot read .*loop"):
        find_data(tmp_path / "loop", ["gqa"])


def test_a_cut_off_zip_matters_only_if_it_could_hold_the_data(solids, tmp_path):
    folder = shutil.copytree(solids / "clevr", tmp_path / "data")
    (folder / "holiday.zip").write_bytes(b"PK\x03\x04 cut off")
    assert find_data(folder, ["clevr"], ["cogent"]).sets == ("clevr",)
    (folder / "holiday.zip").rename(folder / "CLEVR_CoGenT_v1.0.zip")
    with pytest.raises(UserError, match=r"CLEVR_CoGenT_v1\.0\.zip is not a whole zip"):
        find_data(folder, ["clevr"], ["cogent"])
