from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.data.glove import name_vectors
from colorfast.errors import UserError

TEXT = "the 0.5 -1\ntennis 1 2\nball 3 6\n. . . 9 9\nball x@y.z 8 8\nt-shirt 4 4\nt 0 1\nBall 7 7\ncafé -2e-1 0\n"
NAMES = ["tennis ball", "t-shirt", "t-ball", "golf ball", "zebra", "café"]
EXPECTED = np.float32([[2, 4], [4, 4], [1.5, 3.5], [3, 6], [0, 0], [-0.2, 0]])


def read(tmp_path, content, width=None, name="glove.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name_vectors(tmp_path / name, NAMES, width)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", " \n\n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace("é", "e\u0301"),
        "9 2\n" + TEXT,
        TEXT + "\u00a0 1 1\na\u0085b 1 1\n",
    ],
)
def test_names_get_the_mean_of_their_words_however_the_file_was_saved(tmp_path, content):
    vectors, found, counts = read(tmp_path, content)
    assert np.array_equal(vectors, EXPECTED) and found.tolist() == [True] * 4 + [False, True]
    assert counts == {"all words": 4, "some words": 1, "no word": 1}


@given(
    st.lists(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=3, max_size=3), min_size=1)
)
def test_numbers_come_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("glove") / "glove.txt"
    path.write_text("".join(f"w{index} {' '.join(map(repr, row))}\n" for index, row in enumerate(rows)))
    assert name_vectors(path, [f"w{index}" for index in range(len(rows))]).vectors.tolist() == rows


def test_the_width_chooses_among_the_files_of_the_official_zip(tmp_path):
    with ZipFile(tmp_path / "glove.6B.zip", "w") as archive:
        archive.writestr("glove.6B.2d.txt", TEXT)
        archive.writestr("glove.6B.300d.txt", "zebra" + " 1" * 300)
    assert np.array_equal(name_vectors(tmp_path / "glove.6B.zip", NAMES, 2).vectors, EXPECTED)
    assert name_vectors(tmp_path / "glove.6B.zip", NAMES).vectors.sum(axis=1).tolist() == [0, 0, 0, 0, 300, 0]
    with pytest.raises(UserError, match="embedding_dim"):
        name_vectors(tmp_path / "glove.6B.zip", NAMES, 50)
    with pytest.raises(UserError, match="Download it again"):
        read(tmp_path, (tmp_path / "glove.6B.zip").read_bytes()[:-30], name="cut.zip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "cut 1", "Line 10 of"),
        (TEXT.replace("1 2", "1 nan"), "Line 2 of"),
        (TEXT.replace("1 2", "1 2 3"), "Line 2 of"),
        (TEXT.replace("0.5", "0,5"), "Line 1 of"),
        (TEXT + "ball 0 0", "two different vectors"),
        ("<html>Not found</html>", "Line 1 of"),
        ("x" * 200_000, "Line 1 of"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("", "no word of any"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_width_that_the_file_lacks_is_refused(tmp_path):
    with pytest.raises(UserError, match="vectors of 2 numbers"):
        read(tmp_path, TEXT, 300)
