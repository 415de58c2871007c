"""What a report holds, and the files that it exports."""

import csv
import gzip
import html
import io
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import colorfast
from colorfast.benchmarks.harness.run.exhibits import commonest_mistakes_first
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.reports import attention, close_ups, vega
from colorfast.reports.paper import Paper, PaperRow
from colorfast.reports.specs import chart_spec
from colorfast.strategies.er import ER
from support import tiny_mac_run, tiny_run

NASTY = "=<b>&$x_1^2$\\%</b><script>alert(1)</script>"


@pytest.fixture(scope="module")
def sweep(shared_records):
    records = shared_records
    records.row("naive", [0.2, 0.3, 0.1], blind=1, picture=True)
    records.row("er", [0.4, 0.5, 0.3], blind=1, settings={"memory": 2})
    records.row("er", [0.6, 0.75, 0.66], blind=1, settings={"memory": 50}, privileges=["stored examples"])
    records.row("joint", [0.9, 0.9, 0.93], blind=1, unranked="upper bound")
    return records.folder


@pytest.fixture
def without_drawing(monkeypatch):
    """For tests of the exported files' names and tables."""
    monkeypatch.setattr(vega, "drawn", lambda spec, figure_format: repr(spec).encode())


def rows_of(table):
    """By their first cell."""
    return {next(iter(row.values())): row for row in csv.DictReader(io.StringIO(table.csv()))}


def charts_of(section):
    galleries = filter(None, [section.scores, *section.galleries, *(gallery for gallery, _ in section.breakdowns)])
    return {chart.name: (chart, gallery) for gallery in galleries for chart in gallery.charts}


def drawn_data(section, name, series):
    data = chart_spec(*charts_of(section)[name])["data"]["values"]
    return pd.DataFrame([datum for datum in data if datum["series"] == series])


def page_text(folder):
    page = colorfast.report(folder, folder.parent / "report.html").read_text()
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]+>", "", page)).split())


def exported(folder, files, **options):
    """The files' contents, by their names after the comparison's."""
    colorfast.report(folder, files.parent / "report.html", export=files, **options)
    return {re.sub(r"^.*?-[0-9a-f]{6}-", "", path.name): path.read_text() for path in files.iterdir()}


def test_the_table_holds_each_rows_mean_and_interval_with_the_bound_and_the_blind(sweep, section_of):
    rows = rows_of(section_of(sweep).tables["summary"])
    assert list(rows) == ["joint, upper bound", "er (memory=50)", "er (memory=2)", "naive", "blind: one guess"]
    row = rows["er (memory=50)"]
    assert (row["Test"], row["Seeds"]) == ("67.0", "3")
    assert row["Test (95% half-width)"] == f"{stats.t.ppf(0.975, 2) * stats.sem([60, 75, 66]):.1f}"
    assert row["Privileges"] == "stored examples" and "Remarks" not in row
    assert rows["naive"]["Forgetting"] == "70.0" and rows["blind: one guess"]["Test"] == "10.0"


def test_an_upper_bound_is_not_said_to_store_nothing(sweep, section_of):
    section = section_of(sweep)
    rows = rows_of(section.tables["summary"])
    assert (rows["joint, upper bound"]["Extra memory, MB"], rows["naive"]["Extra memory, MB"]) == ("", "0.00")
    assert "all data" in section.tables["summary"].latex()
    assert "x" not in drawn_data(section, "cost-memory_bytes", "joint, upper bound")


def test_latex_marks_the_best_ranked_values_and_has_the_chosen_columns(sweep, tmp_path, without_drawing):
    files = exported(sweep, tmp_path / "files", columns=["forgetting", "anytime", "test"])
    head, bound, best, *others = [line for line in files["summary.tex"].splitlines() if "&" in line]
    assert head == r"Strategy & Forgetting & Anytime & Test \\" and "{lrrr}" in files["summary.tex"]
    assert best.startswith("er (memory=50)") and best.count(r"\textbf") == 3
    assert not any(r"\textbf" in line for line in [bound, *others])
    with pytest.raises(UserError, match="Did you mean 'forgetting'"):
        exported(sweep, tmp_path / "files", columns=["forgeting"])


def test_charts_draw_the_runs_own_numbers(sweep, section_of):
    section = section_of(sweep)
    naive = drawn_data(section, "curve-test", "naive")
    assert naive["x"].tolist() == [0, 20, 40, 60, 80, 100] and naive["y"].tolist() == [0, 18, 36, 54, 72, 20]
    end = naive.iloc[-1]
    assert end["value"] == [20, 30, 10] and end["text"] == "naive: 20.0 ± 24.8"
    assert (end["low"], end["high"]) == pytest.approx((0, 44.84), abs=0.01)
    assert drawn_data(section, "curve-test", "joint, upper bound")["y"].tolist() == [91]
    assert drawn_data(section, "setting-memory-test", "er")[["x", "y"]].to_numpy().tolist() == [[2, 40], [50, 67]]
    assert drawn_data(section, "scores-test", "er (memory=50)")["value"].tolist() == [[60, 75, 66]]


def test_an_axis_does_not_magnify_noise(records, section_of):
    records.finish("a", 0, 0.18)
    records.finish("b", 0, 0.19)
    spec = chart_spec(*charts_of(section_of(records.folder))["cost-train_seconds"])
    low, high = spec["layer"][-1]["encoding"]["y"]["scale"]["domain"]
    assert 0 <= low < 18 and high - low >= 20


def test_a_strategy_has_one_colour_in_every_report_and_its_rows_differ_otherwise(sweep, records, section_of):
    records.finish("aaa", 0)
    records.finish("joint", 0, unranked="upper bound")
    records.finish("er", 0)
    first, second = (section_of(folder).comparison.looks.items() for folder in (sweep, records.folder))
    colours = {(entry.strategy, look.colour) for entry, look in [*first, *second]}
    assert len(colours) == len({colour for _, colour in colours}) == 4
    one, other = (look for entry, look in first if entry.strategy == "er")
    assert one.marker != other.marker and one.dashes != other.dashes


def test_logged_values_are_averaged_within_each_per_cent_and_over_seeds(records, section_of):
    for seed in (0, 1):
        logged = {"position": [1, 2, 250, 500], "name": "NA", "value": [1 + seed, 3 + seed, np.inf, 1e-7]}
        records.finish("a", seed, logged=pd.DataFrame(logged))
    records.row("silent", [0.5, 0.5])
    section = section_of(records.folder)
    assert drawn_data(section, "logged-NA", "a")[["x", "y"]].to_numpy().tolist() == [[1, 2.5], [100, 1e-7]]
    assert drawn_data(section, "logged-NA", "silent").empty


def test_forgetting_is_matched_over_seeds_by_name(records, section_of):
    records.finish("naive", 0, 0.23)  # 0, 1 and 2 end at 30%, and the other digits at 20%. 0 and 1 arrive last
    records.finish("naive", 1, 0.53, shift=1)  # 60% and 50%. 0 and 1 arrive first, and 2 and 3 last
    [view] = section_of(records.folder).close_ups
    rows = rows_of(view.forgetting)
    found = {name: (row["Forgotten, points"], row["Scans lost"], row["Seeds"]) for name, row in rows.items()}
    assert (found["0"], found["2"], found["9"]) == (("30.0", "3.0", "1"), ("60.0", "6.0", "1"), ("55.0", "5.5", "2"))
    assert next(iter(rows)) == "3"

    heatmap = view.forgetting_maps[0]
    assert heatmap.rows == list("8967452301") and heatmap.title == "naive, seed 0"
    assert heatmap.values[:, -1] == pytest.approx([70] * 6 + [60, 70, 0, 0])
    assert np.isnan(heatmap.values).sum(axis=1).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert view.forgetting_maps[1].rows[:2] == ["0", "1"]


def test_the_forgetting_of_the_groups_adds_up_to_the_runs_metric(records, section_of):
    folder = records.finish("naive", 0, 0.23)
    points = [row.cells[3].value for row in section_of(folder).close_ups[0].forgetting.rows]
    assert np.mean(points) == pytest.approx(100 * colorfast.load_run(folder).metrics["forgetting"])


@pytest.mark.parametrize(
    ("options", "answer", "labels"),
    [({}, "1", 10), ({"wrong": ""}, "(no answer)", 10), ({"labels": 200}, "1", 25), ({"labels": 2}, "1", 2)],
)
def test_confusions_have_counts_and_shares_of_the_whole_row(records, section_of, options, answer, labels):
    records.row("naive", [0.3, 0.5], picture=True, **options)
    [view] = section_of(records.folder).close_ups
    first = view.confusions.rows[0].cells
    assert [cell.text for cell in first] == ["0", answer, "12", "20", "60.0"] and first[0].picture
    matrix = view.confusion_map
    assert matrix.rows[0] == "0" and matrix.counts[0, [0, matrix.columns.index(answer)]].tolist() == [8, 12]
    assert matrix.values.sum(axis=1).tolist() == pytest.approx([100] * labels)


def test_what_is_left_out_of_a_large_report_is_said(sweep, monkeypatch, section_of):
    monkeypatch.setattr("colorfast.reports.sections.MOST_CLOSE_UPS", 3)
    monkeypatch.setattr(close_ups.Allowance, "among", lambda rows: close_ups.Allowance(1, 4, 1))
    text = page_text(sweep)
    monkeypatch.setattr("colorfast.reports.figures.MOST_LINES", 1)
    assert chart_spec(*charts_of(section_of(sweep))["scores-test"])["title"]["subtitle"] == "3 of 5 are drawn."
    assert "has 3 of the 4 rows" in text and "the 4 commonest of 10" in text


def test_a_run_keeps_examples_of_its_commonest_mistakes():
    labels, answers = np.array([1, 2, 2, 2, 1, 3]), np.array([0, 0, 0, 0, 0, 1])
    assert labels[commonest_mistakes_first(labels, answers)].tolist() == [2, 1, 3, 2, 1, 2]


def test_parts_of_a_test_set_have_a_table_with_their_sizes(format_1, section_of):
    [folder] = format_1.glob("cogent*")
    result, section = colorfast.load_run(folder).result, section_of(folder)
    [table] = [table for _, table in section.breakdowns if table.name == "types-b"]
    assert {name: row["Count"] for name, row in rows_of(table).items()} == {
        "Number of questions": str(result["sizes"]["b_before_count"]),
        "Before the second phase": f"{100 * result['metrics']['b_before_count']:.1f}",
        "er, after": f"{100 * result['metrics']['b_after_count']:.1f}",
    }


def test_even_attention_marks_nothing():
    assert attention.emphasis([0.2] * 5) == pytest.approx([0] * 5)
    assert attention.emphasis([[0.26, 0.25], [0.25, 0.24]]).max() < 0.02
    assert attention.emphasis([0.9, 0.1, 0, 0, 0]).tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize("labels", [2, 1000])
def test_a_users_scenario_is_reported_in_its_own_nouns(records, labels):
    records.finish("naive", 0, labels=labels, wrong="")
    text = page_text(records.folder)
    for words in ("Read a handwritten digit.", "Digits by other writers.", "Forgetting, class by class",
                  "Digit confusions", "Misclassified scans", "not answered", "Scans lost", "True digit"):  # fmt: skip
        assert words in text
    assert not re.search("(?i)colour|crop|offline|seen|blind:", text)


def test_one_seed_is_reported_without_the_words_of_statistics(records):
    records.finish("a", 0, 0.5)
    records.finish("b", 0, 0.4)
    assert not re.search("(?i)interval|holm|band|±|means? over seeds|corrected", page_text(records.folder))


def test_strategies_settings_and_privileges_are_explained(records):
    meanings = {"strategies": {"mine": "Replays the oldest."}, "settings": {"k": "How many to replay."}}
    for k in (1, 2):
        records.finish("mine", 0, settings={"k": k}, meanings=meanings, privileges=["boundaries", "a hint"])
    text = page_text(records.folder)
    for words in ("mineReplays the oldest.", "kHow many to replay.", "boundariesIs told when", "a hintThe strategy"):
        assert words in text


def test_comparisons_stand_side_by_side_and_say_how_they_differ(records):
    runs = [("sorted", "a", 1, 0.1), ("sorted", "a", 2, 0.2), ("sorted", "b", 3, 0.3)]
    runs += [("shuffled", "a", 2, 0.6), ("shuffled", "b", 4, 0.7)]
    for order, strategy, k, score in runs:
        settings = {"settings": {"order": order, "k": k}, "given": ["order", "k"] if strategy == "a" else []}
        records.finish(strategy, 0, score, split_fingerprint=order, **settings)
    text = page_text(records.folder)
    assert "digits on digits data (order=sorted): Test" in text
    assert "bIts runs differ in: k.30.070.0 a (k=2)20.060.0 a (k=1)10.0 " in text


def test_a_plugin_without_effect_is_named_so_everywhere(records, tmp_path, without_drawing):
    records.finish("er+si", 0, ineffective=["si"], notes=["si changed no gradient."], settings={"strength": 0})
    records.finish("er+si", 0, settings={"strength": 1})
    assert "er+si (strength=0, si had no effect)" in set(colorfast.results(records.folder)["label"])
    files = exported(records.folder, tmp_path / "files")
    assert "si changed no gradient." in (tmp_path / "report.html").read_text()
    for name in ("summary.tex", "details.csv", "curve-test.svg", "setting-strength-test.svg", "cost-train_seconds.svg"):
        assert "si had no effect" in files[name]


def test_a_files_name_keeps_its_meaning_as_runs_are_added(records, tmp_path, without_drawing):
    def names():
        colorfast.report(records.folder, tmp_path / "report.html", export=(files := tmp_path / "files"))
        return {path.name: path.read_text() for path in files.iterdir()}

    records.finish("first", 0, settings={"k": 1})
    [summary] = [name for name in names() if name.endswith("summary.tex")]
    assert re.fullmatch("digits-digits-[0-9a-f]{6}-summary.tex", summary)
    records.finish("first", 0, settings={"k": 2}, finished="2027-02")
    records.row("larger", [0.5] * 3, split_fingerprint="other")
    records.row("trial", [0.5] * 4, evaluated_on="validation")
    files = names()
    assert "first (k=2)" in files[summary] and "larger" not in files[summary]
    assert "first (k=2), seed 0" in files[summary.replace("summary.tex", "forgetting-first-k-2-seed-0.svg")]
    assert files[summary.replace("summary.tex", "differences.csv")].startswith("first (k=1) minus,")
    assert not any("trial" in name + content for name, content in files.items())


def test_a_report_in_which_every_run_failed(records, tmp_path):
    records.row("naive", [None, None])
    records.fail("er", 0, "Out of memory in b\udcff.")
    text = page_text(records.folder)
    assert "Every run failed" in text and "Failed on seeds 0, 1: The loss became NaN." in text
    assert "Failed on seed 0: Out of memory" in text
    assert "0 of 2" in exported(records.folder, tmp_path / "files")["summary.tex"]
    table = colorfast.results(records.folder).query("metric == 'test'")
    assert len(table) == 3 and table["value"].isna().all() and table["failure"].all()


def test_names_stay_text_in_html_figures_csv_latex_and_file_names(records, tmp_path):
    options = {"scenario": "../x", "test_sets": ["a/b", "A:b", "seeds", NASTY], "command": NASTY}
    records.finish(NASTY + "\x07" + "é" * 200, 0, notes=[NASTY], **options)
    records.fail("b", 0, NASTY, **options)
    files = exported(records.folder, tmp_path / "files")
    page = (tmp_path / "report.html").read_text()
    assert "<script>alert" not in page and "<b>&" not in page and NASTY in html.unescape(page)
    assert len({name.lower() for name in files if re.fullmatch("curve.*svg", name)}) == 4
    headings, row, _ = csv.reader(io.StringIO(files["summary.csv"]))
    assert row[0].startswith(f"'{NASTY}") and sum(heading.startswith("Seeds") for heading in headings) == 2
    assert r"=\textless{}b\textgreater{}\&\$x\_1\textasciicircum{}2\$\textbackslash{}\%" in files["summary.tex"]
    assert any(text.startswith(NASTY) for text in ElementTree.fromstring(files["curve-seeds.svg"]).itertext())


def test_the_chart_library_is_bundled_once_and_again_if_its_copy_is_damaged(own_home, monkeypatch):
    monkeypatch.setattr(vega, "_BUNDLE", "import gzip, os; os.write(1, gzip.compress(os.urandom(99)))")
    load = vega.compressed_script.__wrapped__
    first = load()
    assert load() == first
    [copy] = own_home.glob("report/*")
    copy.write_bytes(first[:-9])
    assert len(gzip.decompress(load())) == 99 and copy.read_bytes() not in (first, first[:-9])


def test_the_command_makes_pdfs_without_torch_and_replaces_only_a_report(format_1, tmp_path):
    code = "import sys, colorfast.cli as c; c.main.main(standalone_mode=False); assert 'torch' not in sys.modules"
    arguments = ["report", next(format_1.glob("cogent*")), "--export", "files", "--figures", "pdf"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert next(tmp_path.glob("files/cogent-builtin-*-types-b.pdf")).read_bytes().startswith(b"%PDF")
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
    assert ER.__doc__.splitlines()[0] in html.unescape((run.folder / "report.html").read_text())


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
