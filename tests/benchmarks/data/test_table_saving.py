"""Tables as people save them."""

import csv
from io import StringIO
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colorfast import data_info
from colorfast.errors import UserError
from image_files import read, shown, write, write_pictures, write_table

# With 7 and 007 both here, an id that lost its zeros would get the wrong picture.
IDS = {"007": 0, "7": 1, "010": 2, "11": 3, "12": 4, "13": 5}
LABELS = ["NA", "None", "Grün; hell", 'a "b", c|d', "007", "NA"]
HEADER = ["image", "label", "note"]
ROWS = [[name, label, ""] for name, label in zip(IDS, LABELS, strict=True)]
CLEAN = list(enumerate(LABELS))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), {f"{name}.png": number for name, number in IDS.items()})


@pytest.fixture
def read_text(pictures, tmp_path):
    return lambda text, name="t.csv", **settings: read(write(tmp_path / name, text), pictures, **settings)


@settings(max_examples=40)
@given(
    rows=st.permutations(ROWS),
    columns=st.permutations(range(3)),
    above=st.sampled_from([[], [["Stock, May; final"]], [["label", "", ""], []], [["sep=;"]]]),
    gap=st.sampled_from([[], [[]], [["", "", ""]], [HEADER]]),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    padding=st.sampled_from(["", " ", "\N{NO-BREAK SPACE}"]),
    trailing=st.sampled_from([[], [""]]),
    suffix=st.sampled_from([".csv", ".CSV", ".tsv", ".txt"]),
)
def test_a_saved_variant_reads_as_the_clean_table(
    pictures, rows, columns, above, gap, separator, line_end, quoting, encoding, padding, trailing, suffix
):
    table = [HEADER, *rows[:2], *gap, *rows[2:], *gap]
    table = [[row[column] + padding for column in columns] + trailing if row else row for row in table]
    text = StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows([*above, *table])
    images = read(write(pictures.parent / f"variant{suffix}", text.getvalue().encode(encoding)), pictures)
    assert shown(images) == CLEAN and not images.dropped


def test_a_workbook_is_read_past_its_title_its_other_sheets_and_its_merged_cells(pictures, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Stock")
    for row in [["Stock list"], [], ["Image", " LABEL "], ["007", "NA"], [7, None], [], [10, 3], [11.0, "3"]]:
        sheet.append([None, *row])
    sheet.merge_cells("C4:C5")
    workbook.save(tmp_path / "t.xlsx")
    write(tmp_path / "~$t.xlsx", b"Excel's lock file")
    assert shown(read(tmp_path, pictures)) == [(0, "NA"), (1, "NA"), (2, "3"), (3, "3")]


def test_an_open_document_sheet_is_read(pictures, tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in [HEADER, *ROWS])
    with ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Stock">{rows}</table:table>')
    assert shown(read(tmp_path / "t.ods", pictures)) == CLEAN


def test_labels_that_differ_in_case_or_spacing_are_one_unless_that_is_turned_off(read_text):
    labels = ["Navy Blue", "navy  blue", "NavyBlue", "Navy Blue", "1 1", "11"]
    text = "image,label\n" + "".join(f"{name},{label}\n" for name, label in zip(IDS, labels, strict=True))
    images = read_text(text)
    assert [label for _, label in shown(images)] == ["Navy Blue"] * 4 + ["1 1", "11"]
    assert any("'NavyBlue' as 'Navy Blue'" in note for note in images.notes)
    assert shown(read_text(text, merge_spellings=False)) == list(enumerate(labels))


def test_every_row_is_an_example_or_is_counted_with_its_reason_and_its_place(read_text):
    good = "007,a,\n7,b,\n010,a,\n7,b,\n007,a,\n"
    images = read_text(f"image,label,note\n11,,\n,a,\n99,a,\n12,dark,red,\n13,NA,\n{good}", ignore_labels="na")
    reasons = ["no label", "no image named", "image not found", "more cells than the header", "in ignore_labels"]
    assert images.dropped == dict.fromkeys(reasons, 1) and len(images.rows) == 5
    for row, reason in enumerate(reasons, 2):
        assert f"Dropped 1 ({reason}): t.csv row {row}." in images.notes
    assert "1 image files have no usable row, such as 12.png." in images.notes


def test_the_advice_on_a_label_that_looks_missing_works_as_written(pictures, tmp_path):
    table = write_table(tmp_path / "t.csv", [HEADER, *ROWS])
    advised = [note.split("=")[1].rstrip(".") for note in read(table, pictures).notes if "ignore_labels=" in note]
    infos = [data_info([table, pictures], settings={"ignore_labels": value}, progress=False) for value in advised]
    assert [info["classes"]["dropped"] for info in infos] == [{"in ignore_labels": 2}, {"in ignore_labels": 1}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "has no row"),
        ("id;kind\n7;a\n", r"columns of t\.csv are 'id', 'kind'.*--set image_column=NAME --set label_column=NAME"),
        ("image,label,Label\n7,a,b\n", "several columns named 'label'"),
        ('image,label\n7,"a\n11,b\n', "quotation mark"),
        ("image,label\n7,Grün\n".encode("cp1252"), "not in UTF-8"),
        ("image,label\n7,a\n11,A\n", "Every image has the label"),
        ('image,label\n7,"[1, 2]"\n11,3\n', "Give each row one label"),
        ("image,label\n7,a\n7,b\n11,a\n11,b\n", "Most images have several labels"),
        ("image,label\n7,a\nx,b\ny,b\n", "2 of the 3 images are not in"),
        ("image,label,split\n7,a,train\n11,b,holdout\n", "row 3, the column split holds 'holdout'"),
        ("image,label,split\n7,a,test\n11,b,test\n12,b,\n", "row 4, are on none"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause(read_text, text, message):
    with pytest.raises(UserError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("t.xlsx", "image,label\n", "Save it again"), ("t.jsonl", '{"image": 7}\n[1', "Line 2 of")],
)
def test_a_damaged_workbook_or_json_line_is_refused(read_text, name, text, message):
    with pytest.raises(UserError, match=message):
        read_text(text, name)
