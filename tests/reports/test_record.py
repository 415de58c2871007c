import csv
import subprocess
import sys

import pandas as pd
import pytest

from colorfast.errors import UserError
from colorfast.reports.record import load_run, save_run

NAMES = ["=1+1", "-x", "@sum", "'quoted", "null", "NA", "007", 'a,"b"', "café"]


def test_names_stay_text_for_pandas_and_for_spreadsheets(tmp_path):
    table = pd.DataFrame({"group": NAMES, "total": range(len(NAMES))})
    save_run(tmp_path, {}, table, table, [])
    assert load_run(tmp_path).counts["group"].tolist() == NAMES
    with (tmp_path / "counts.csv").open(encoding="utf-8") as file:
        assert not any(row["group"][0] in "=+-@" for row in csv.DictReader(file))


@pytest.mark.parametrize(("content", "message"), [(None, "unfinished"), ("{", "damaged"), ('{"format": 2}', "Upgrade")])
def test_a_folder_that_cannot_be_read_says_why(tmp_path, content, message):
    if content:
        (tmp_path / "result.json").write_text(content)
    with pytest.raises(UserError, match=message):
        load_run(tmp_path)


def test_reports_and_data_info_do_not_import_torch():
    code = "import sys, colorfast, colorfast.reports.text; colorfast.data_info; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
