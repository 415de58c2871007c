import csv
import html
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.reports import close_ups, figures, tables
from colorfast.reports.collection import collect
from colorfast.reports.comparison import compare
from colorfast.reports.paper import Paper, PaperRow
from colorfast.reports.style import Looks
from support import tiny_mac_run, tiny_run

NASTY = "=<b>&$x_1^2$\\%</b><script>alert(1)</script>"
LOOKS = Looks(["naive", "er"], ["joint"])


@pytest.fixture
def sweep(records):
    records.row("naive", [0.2, 0.3, 0.1], blind=1, picture=True)
    records.row("er", [0.4, 0.5, 0.3], blind=1, settings={"memory": 2})
    records.row("er", [0.6, 0.75, 0.66], blind=1, settings={"memory": 50}, privileges=["stored examples"])
    records.row("joint", [0.9, 0.9, 0.93], blind=1, unranked="upper bound")
    return records.folder


def only_comparison(folder):
    [comparison], _ = compare(collect(folder)[0])
    return comparison


def page_text(folder):
    """With the figures' text."""
    page = colorfast.report(folder, folder.parent / "report.html").read_text()
    drawings = [b64decode(data) for data in re.findall(r'data:image/svg\+xml;base64,([^"]+)', page)]
    drawn = [text for svg in drawings for text in ElementTree.fromstring(svg).itertext()]
    return html.unescape(re.sub(r"data:[^\")]+", "", page)) + " ".join(drawn)


def test_the_table_holds_each_rows_mean_and_interval_with_the_bound_and_the_blind(sweep):
    text = tables.summary_table(only_comparison(sweep)).csv()
    rows = {row["Strategy"]: row for row in csv.DictReader(io.StringIO(text))}
    assert list(rows) == ["joint, upper bound", "er (memory=50)", "er (memory=2)", "naive", "blind: one guess"]
    row = rows["er (memory=50)"]
    assert float(row["Test"]) == pytest.approx(67) and float(row["Seeds"]) == 3
    assert float(row["Test (95% half-width)"]) == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem([60, 75, 66]))
    assert row["Privileges"] == "stored examples" and "Remarks" not in row
    assert float(rows["naive"]["Forgetting"]) == pytest.approx(90 - 20)
    assert float(rows["blind: one guess"]["Test"]) == pytest.approx(10)


def test_figures_draw_the_runs_own_numbers(sweep):
    comparison = only_comparison(sweep)
    [curve] = figures.curves(comparison, LOOKS)
    bound, *_, naive = curve.figure.axes[0].lines
    assert naive.get_ydata() == pytest.approx([0, 18, 36, 54, 72, 20])
    assert bound.get_ydata() == pytest.approx([91, 91])
    [swept] = figures.swept_settings(comparison, LOOKS)
    assert swept.figure.axes[0].containers[0].lines[0].get_xydata().ravel() == pytest.approx([2, 40, 50, 67])


def test_the_forgetting_heatmap_has_the_groups_in_order_of_arrival(records):
    records.finish("naive", 0, 0.23)  # 0, 1 and 2 end at 30%, and the other digits at 20%
    comparison = only_comparison(records.folder)
    [plot] = close_ups.forgetting(comparison.entries[0], 1, comparison.description.nouns)
    drawn = plot.figure.axes[0].images[0].get_array().filled(np.nan)
    assert drawn[:, -1] == pytest.approx([-70] * 6 + [-60, -70, 0, 0])  # 8 and 9 arrive first, and 0 and 1 last
    assert np.isnan(drawn).sum(axis=1).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize(
    ("options", "column", "rows"),
    [({}, "1", 10), ({"wrong": ""}, "(no answer)", 10), ({"labels": 1000}, "1", 30), ({"labels": 2}, "1", 2)],
)
def test_confusions_are_shares_of_the_whole_row(records, options, column, rows):
    records.finish("naive", 0, 0.3, **options)
    comparison = only_comparison(records.folder)
    [plot] = close_ups.confusions(comparison.entries[0], 1, comparison.description.nouns)
    axes = plot.figure.axes[0]
    shares = axes.images[0].get_array()
    answers = [label.get_text() for label in axes.get_xticklabels()]
    assert axes.get_yticklabels()[0].get_text() == "0"
    assert (shares[0, 0], shares[0, answers.index(column)]) == pytest.approx((30, 70))
    assert shares.sum(axis=1).tolist() == pytest.approx([100] * rows)


@pytest.mark.parametrize("labels", [2, 1000])
def test_a_users_scenario_is_reported_in_its_own_nouns(records, labels):
    records.finish("naive", 0, labels=labels, wrong="")
    text = page_text(records.folder)
    for words in ("Read a handwritten digit.", "Digits by other writers.", "Forgetting, class by class",
                  "Digit confusions", "Misclassified scans", "not answered", "Tested classes", "True digit",
                  "Test: accuracy"):  # fmt: skip
        assert words in text
    assert not re.search("(?i)colour|crop|offline|seen|blind:", text)


def test_a_plugin_without_effect_is_named_so_everywhere(records, tmp_path):
    records.finish("er+si", 0, ineffective=["si"], notes=["si changed no gradient."], settings={"strength": 0})
    records.finish("er+si", 0, settings={"strength": 1})
    assert "er+si (strength=0, si had no effect)" in set(colorfast.results(records.folder)["label"])
    page = colorfast.report(records.folder, tmp_path / "r.html", export=tmp_path / "files").read_text()
    assert "si changed no gradient." in page
    for name in ("summary.tex", "details.csv", "curve-test.svg", "setting-strength.svg", "cost-train_seconds.svg"):
        assert "si had no effect" in (tmp_path / f"files/1-digits-{name}").read_text()


def test_a_report_in_which_every_run_failed(records):
    records.row("naive", [None, None])
    records.fail("er", 0, "Out of memory in b\udcff.")
    text = page_text(records.folder)
    assert "Every run failed" in text and "Failed on seeds 0, 1: The loss became NaN." in text
    assert "Failed on seed 0: Out of memory" in text
    table = colorfast.results(records.folder).query("metric == 'test'")
    assert len(table) == 3 and table["value"].isna().all() and table["failure"].all()


def test_names_stay_text_in_html_figures_csv_latex_and_file_names(records, tmp_path):
    options = {"scenario": "../x", "test_sets": ["a/b", "A:b", "seeds", NASTY], "command": NASTY}
    records.finish(NASTY, 0, notes=[NASTY], **options)
    records.fail("b", 0, NASTY, **options)
    page = colorfast.report(records.folder, tmp_path / "r.html", export=tmp_path / "files").read_text()
    assert "<script>alert" not in page and "<b>&" not in page and NASTY in html.unescape(page)
    files = {path.name.removeprefix("1-..-x-"): path.read_text() for path in tmp_path.glob("files/*")}
    assert len({name.lower() for name in files if name.startswith("curve")}) == 4
    headings, row, _ = csv.reader(io.StringIO(files["summary.csv"]))
    assert row[0] == f"'{NASTY}" and sum(heading.startswith("Seeds") for heading in headings) == 2
    assert r"=\textless{}b\textgreater{}\&\$x\_1\textasciicircum{}2\$\textbackslash{}\%" in files["summary.tex"]
    assert "<script>" not in files["curve-seeds.svg"] and NASTY in html.unescape(files["curve-seeds.svg"])


def test_the_command_makes_pdfs_without_torch_and_replaces_only_a_report(format_1, tmp_path):
    code = "import sys, colorfast.cli as c; c.main.main(standalone_mode=False); assert 'torch' not in sys.modules"
    arguments = ["report", next(format_1.glob("cogent*")), "--export", "files", "--figures", "pdf"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "files/1-cogent-types-b.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(UserError, match="not a colorfast report"):
        colorfast.report(format_1, tmp_path / "notes.html")
    with pytest.raises(UserError, match="no run in"):
        colorfast.report(tmp_path / "files", tmp_path / "report.html")


@pytest.mark.parametrize("kind", ["gqa", "cogent"])
def test_a_runs_recorded_command_finds_that_run(world, solids, tmp_path, kind):
    run = tiny_run(world, tmp_path, "er") if kind == "gqa" else tiny_mac_run(solids, tmp_path, "er")
    done = CliRunner().invoke(main, [*shlex.split(run.result["command"])[1:], "--out", run.folder.parent])
    assert f"Report: {run.folder / 'report.html'}" in done.output and "already finished" in done.output


def test_published_numbers_are_shown_only_beside_the_full_data(records):
    run = colorfast.load_run(records.finish("er", 0))
    for is_full in (False, True):
        run.result["data"]["is_full"] = is_full
        paper = Paper("Table 1", [PaperRow("ER", "test", 0.657, [run])], {})
        assert ("65.7" in paper.table().latex()) == is_full == ("no reproduction" not in paper.statement())


def test_a_papers_table_shows_failures_even_if_no_run_finished(tmp_path):
    paper = Paper("Table 1", [PaperRow("ER", "test", 0.657, [], failures={0: "Out of memory", 1: "Out of memory"})], {})
    page = colorfast.report([], tmp_path / "report.html", paper=paper).read_text()
    assert "No run finished" in page and "0 of 2" in page and "Failed on seeds 0, 1: Out of memory." in page
    assert "65.7" not in paper.table().latex()


def test_in_a_browser(sweep, format_1, tmp_path):
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium and not os.environ.get("COLORFAST_NEEDS_BROWSER"):
        pytest.skip("there is no chromium or google-chrome on PATH")
    from playwright.sync_api import sync_playwright

    report = colorfast.report([sweep, format_1], tmp_path / "report.html")
    with sync_playwright() as playwright:
        no_lookups = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=chromium, args=no_lookups)
        page, errors, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())

        table = page.locator("#comparison-1 table[data-name=summary]")
        for descending in (True, False):
            table.get_by_role("button", name="Test").click()
            values = [float(text.split()[0]) for text in table.locator("tbody td:nth-child(2)").all_inner_texts()]
            assert values == sorted(values, reverse=descending) and len(set(values)) > 1
        table.get_by_role("button", name="Strategy").click()
        assert table.locator("tbody th").all_inner_texts()[1:3] == ["er (memory=2)", "er (memory=50)"]

        names = page.locator("figure[data-name]").evaluate_all("all => all.map(figure => figure.dataset.name)")
        kinds = {"curve", "setting", "cost", "forgetting", "confusions", "pairs", "types"}
        assert {name.partition("-")[0] for name in names} == kinds
        assert page.locator(".examples img").count() > 0 and page.locator(".steps img").count() > 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        with page.expect_download() as download:
            page.locator("figure a.save").first.click()
        assert b"<svg" in download.value.path().read_bytes()
        browser.close()
    assert errors == [] and [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
