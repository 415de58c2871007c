import csv
import html
import io
import os
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.reports import figures, tables
from colorfast.reports.collection import collect
from colorfast.reports.comparison import Comparison, Entry, compare
from colorfast.reports.paper import Paper, PaperRow
from colorfast.reports.style import Looks

NASTY = "=<b>&$x_1^2$\\%</b><script>alert(1)</script>"


def comparisons(folder):
    return compare(collect(folder)[0])[0]


def test_the_table_holds_each_experiments_mean_and_interval_with_the_bound_and_the_blind(runs):
    [comparison] = comparisons(runs)
    rows = {row["Strategy"]: row for row in csv.DictReader(io.StringIO(tables.summary_table(comparison).csv()))}
    experiments = {"naive", "er (memory=2)", "er (memory=50)", "offline, upper bound"}
    assert rows.keys() == experiments | {"blind: commonest colour", "blind: commonest colour per object"}
    own = [run for run in map(colorfast.load_run, runs.glob("*_er_*")) if run.result["settings"]["memory"] == 50]
    seen = 100 * np.array([run.metrics["seen"] for run in own])
    row = rows["er (memory=50)"]
    assert float(row["Seen"]) == pytest.approx(seen.mean()) and float(row["Seeds"]) == 3
    assert float(row["Seen (95% half-width)"]) == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(seen))
    assert row["Privileges"] == "stored examples"
    blind = own[0].result["baselines"]["commonest colour"]["novel_object"]
    assert float(rows["blind: commonest colour"]["Novel objects"]) == pytest.approx(100 * blind)


def test_figures_draw_the_runs_own_numbers(runs):
    [comparison] = comparisons(runs)
    entry = next(own for own in comparison.entries if own.label == "naive")
    own_runs = [summary.run for summary in entry.summaries]
    plot = next(figures.curves(Comparison([entry]), Looks(["naive"])))
    expected = 100 * np.mean([run.curves["seen"] for run in own_runs], axis=0)
    assert plot.figure.axes[0].lines[0].get_ydata() == pytest.approx(expected)

    for summary in entry.summaries:  # the last column is each object's backward transfer
        assert summary.changes[:-1, -1].mean() == pytest.approx(summary.run.metrics["bwt"])
        assert np.isnan(summary.changes[:, 0]).all() and summary.changes[-1, -1] == 0

    [axes, _] = next(figures.confusions(entry, 1)).figure.axes
    first, second = (label.get_text() for label in axes.get_xticklabels()[:2])
    answers = np.concatenate([run.predictions.query(f"label == '{second}'")["predicted"] for run in own_runs])
    assert axes.images[0].get_array()[1, 0] == pytest.approx(100 * np.mean(answers == first))

    [swept] = figures.swept_settings(comparison, Looks(["er", "offline"]))
    by_memory = {own.traits.get("memory"): 100 * own.mean("seen") for own in comparison.entries}
    drawn = swept.figure.axes[0].containers[0].lines[0].get_xydata()
    assert drawn.ravel() == pytest.approx([2, by_memory[2], 50, by_memory[50]])


@pytest.mark.parametrize(
    "change",
    [{"data": {"fingerprint": "other"}}, {"split_fingerprint": "other"}, {"scenario_version": 9},
     {"scenario": "gqa-stationary"}, {"evaluated_on": "validation"}],
)  # fmt: skip
def test_runs_on_other_data_splits_or_versions_are_ranked_apart(runs, edit, change):
    edit(next(runs.glob("*naive*seed1*")), **change)
    assert [sum(len(entry.summaries) for entry in own.entries) for own in comparisons(runs)] == [11, 1]


@pytest.mark.parametrize("change", [{"settings": {"clip": 3}}, {"strategy_sha256": "new"}, {"model": "resnet18"}])
def test_runs_that_differ_in_more_than_the_seed_are_not_averaged(runs, edit, change):
    edit(next(runs.glob("*naive*seed1*")), **change)
    [comparison] = comparisons(runs)
    naive = {entry.label: len(entry.summaries) for entry in comparison.entries if entry.strategy == "naive"}
    assert sorted(naive.values()) == [1, 2]


def made_up(**scores):
    def summary(name, seed, score):
        result = {"strategy": name, "seed": seed, "metrics": {"seen": score}, "cost": {}, "first_phase": None}
        return SimpleNamespace(run=SimpleNamespace(result=result | {"privileges": ["whole stream"] * (name == "top")}))

    return Comparison([Entry([summary(k, *pair) for pair in enumerate(own)], k) for k, own in scores.items()])


@pytest.mark.parametrize(
    ("comparison", "words"),
    [
        (
            made_up(top=[1, 1, 1], a=[0.9, 0.5, 0.7], b=[0.8, 0.401, 0.599]),
            "a leads with 70.0% on seen combinations, 10.0",
        ),
        (made_up(a=[0.9, 0.5, 0.7], b=[0.5, 0.8, 0.6], c=[0.5, 0.1, 0.301]), "its lead over b is within noise"),
        (made_up(a=[0.9, 0.91], b=[0.1, 0.1]), "No winner is claimed"),
        (made_up(a=[0.9, 0.91, 0.9], b=[0.1]), "No winner is claimed"),
        (made_up(top=[1], a=[0.5]), "a reaches 50.0%"),
        (made_up(top=[1]), "nothing to rank"),
    ],
)
def test_the_verdict(comparison, words):
    assert words in tables.verdict(comparison)


def test_unfinished_damaged_and_copied_runs_are_listed_and_not_counted(runs):
    folders = sorted(runs.iterdir())
    shutil.copytree(folders[-1], runs / "z copy")
    (runs / "loop").symlink_to(runs)
    (folders[0] / "result.json").rename(folders[0] / "checkpoint.pt")
    (folders[1] / "result.json").write_text('{"format": 1}')
    (folders[2] / "counts.csv").write_text("\n".join((folders[2] / "counts.csv").read_text().splitlines()[:40]))
    (folders[3] / "examples.json").write_text("[")
    (folders[4] / "predictions.csv").unlink()
    table = colorfast.results([runs, runs])
    assert table["folder"].nunique() == 7
    assert {problem.where for problem in table.attrs["problems"]} == set(map(str, [*folders[:5], runs / "z copy"]))
    run = colorfast.load_run(folders[5])
    assert table.set_index(["folder", "metric"])["value"][str(run.folder), "seen"] == run.metrics["seen"]


def test_names_stay_text_in_html_figures_csv_and_latex(runs, edit, tmp_path):
    for folder in runs.glob("*naive*"):
        edit(folder, strategy=NASTY, command=NASTY)
    page = colorfast.report(runs, tmp_path / "r.html", export=tmp_path / "files").read_text()
    assert "<script>alert" not in page and "<b>&" not in page and NASTY in html.unescape(page)
    files = {path.name.removeprefix("1-gqa-nonstationary-"): path.read_text() for path in tmp_path.glob("files/*")}
    assert f"'{NASTY}" in [row[0] for row in csv.reader(io.StringIO(files["summary.csv"]))]
    assert r"=\textless{}b\textgreater{}\&\$x\_1\textasciicircum{}2\$\textbackslash{}\%" in files["summary.tex"]
    assert "<script>" not in files["curve-seen.svg"] and NASTY in html.unescape(files["curve-seen.svg"])


def test_the_command_makes_pdfs_without_torch_and_replaces_only_a_report(real_runs, tmp_path):
    code = "import sys, colorfast.cli as c; c.main(standalone_mode=False); assert 'torch' not in sys.modules"
    arguments = ["report", real_runs / "cogent", "--export", "files", "--figures", "pdf"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "files/1-cogent-types-b.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(UserError, match="not a colorfast report"):
        colorfast.report(real_runs, tmp_path / "notes.html")
    with pytest.raises(UserError, match="no run in"):
        colorfast.report(tmp_path / "files", tmp_path / "report.html")


@pytest.mark.parametrize("kind", ["gqa", "cogent"])
def test_a_runs_recorded_command_finds_that_run(real_runs, kind):
    run = colorfast.load_run(next((real_runs / kind).glob("*_er_*")))
    done = CliRunner().invoke(main, [*shlex.split(run.result["command"])[1:], "--out", run.folder.parent])
    assert f"Report: {run.folder / 'report.html'}" in done.output and "already finished" in done.output


def test_published_numbers_are_shown_only_beside_the_full_data(runs, edit):
    folder = next(runs.iterdir())
    for is_full in (False, True):
        edit(folder, data={"is_full": is_full})
        paper = Paper("Table 1", [PaperRow("ER", "seen", 0.657, [colorfast.load_run(folder)])], {})
        assert ("65.7" in paper.table().latex()) == is_full == ("no reproduction" not in paper.statement())


def test_in_a_browser(real_runs, tmp_path):
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium and not os.environ.get("COLORFAST_NEEDS_BROWSER"):
        pytest.skip("there is no chromium or google-chrome on PATH")
    from playwright.sync_api import sync_playwright

    report = colorfast.report(real_runs, tmp_path / "report.html")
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
            table.get_by_role("button", name="Novel objects").click()
            values = [float(text.split()[0]) for text in table.locator("tbody td:nth-child(4)").all_inner_texts()]
            assert values == sorted(values, reverse=descending) and len(set(values)) > 1
        table.get_by_role("button", name="Strategy").click()
        assert table.locator("tbody th").all_inner_texts()[2:4] == ["er (memory=2)", "er (memory=50)"]

        names = page.locator("figure[data-name]").evaluate_all("all => all.map(figure => figure.dataset.name)")
        kinds = ["curve"] * 5 + ["setting"] + ["cost"] * 4 + ["forgetting"] * 3 + ["confusions"] * 4
        assert sorted(name.partition("-")[0] for name in names) == sorted([*kinds, *["pairs", "types"] * 2])
        assert page.locator(".crops img").count() > 0 and page.locator(".steps img").count() > 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        with page.expect_download() as download:
            page.locator("figure a.save").first.click()
        assert b"<svg" in download.value.path().read_bytes()
        browser.close()
    assert errors == [] and [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
