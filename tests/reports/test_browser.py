"""The page in Chromium. No test may cause a console message or a network request."""

import os
import re
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import colorfast

NASTY = """</script><img src=x onerror=alert(1)>"'\\ {second} $&"""
SCORES = {"naive": [0.2, 0.3, 0.1], "agem": [0.31, 0.4, 0.2], NASTY: [0.5, 0.1, 0.2]}
A4_WIDTH = 688  # pixels, between the margins
ALL_DRAWN = "() => [...document.querySelectorAll('.canvas')].every(canvas => canvas.querySelector('.values_marks'))"


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium and not os.environ.get("COLORFAST_NEEDS_BROWSER"):
        pytest.skip("there is no chromium or google-chrome on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        no_lookups = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=no_lookups)


@pytest.fixture(scope="module")
def report(shared_records):
    records = shared_records
    for strategy, scores in SCORES.items():
        records.row(strategy, scores, blind=1, picture=True, command=f"colorfast run {'--set a=b ' * 30}")
    logged = pd.DataFrame({"position": range(0, 500, 10), "name": NASTY, "value": range(50)})
    records.row("er", [0.6, 0.75, 0.66], blind=1, logged=logged, wrong=NASTY)
    records.row("joint", [0.9, 0.9, 0.93], blind=1, unranked="upper bound")
    records.fail("broken", 0, NASTY)
    return colorfast.report(records.folder, records.folder.parent / "report.html")


@pytest.fixture(scope="module")
def complaints():
    return []


@pytest.fixture(autouse=True)
def without_complaints(complaints):
    yield
    found, complaints[:] = complaints[:], []
    assert found == []


@pytest.fixture(scope="module")
def open_page(browser, complaints):
    def opened(path, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        allowed = ("data:", "blob:", path.as_uri())
        page.on("request", lambda request: request.url.startswith(allowed) or complaints.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function(ALL_DRAWN, polling=200, timeout=60_000)
        return page

    return opened


@pytest.fixture(scope="module")
def page(open_page, report):
    """Opening a page takes seconds, so tests share this one. Each uses another part of it."""
    return open_page(report)


def chart(page, name):
    figure = page.locator(f"figure[data-file$='{name}']")
    figure.scroll_into_view_if_needed()
    figure.locator(".values_marks").wait_for(state="attached")
    return figure


def saved(block, button):
    with block.page.expect_download() as download:
        block.get_by_role("button", name=button, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_text()


def cells(table):
    return table.evaluate(
        "table => [...table.tBodies[0].rows].filter(row => !row.hidden)"
        ".map(row => [...row.cells].filter(cell => !cell.hidden).map(cell => cell.textContent))"
    )


def cut_off(page):
    """What is wider than its place, and so needs scrolling sideways."""
    return page.evaluate(
        "[...document.querySelectorAll('html, .scroll, pre')]"
        ".filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 80))"
    )


def test_a_table_sorts_and_saves_what_is_on_the_screen(page, shared_records, section_of):
    section = section_of(shared_records.folder)
    table = section.tables["summary"]
    block = page.locator(".table[data-file$=summary]")
    assert saved(block, "Save LaTeX") == (f"{section.prefix}-summary.tex", table.latex())
    assert saved(block, "Save CSV")[1] == table.csv()

    block.get_by_role("button", name="Columns").click()
    block.get_by_label("Anytime").check()
    block.get_by_label("Privileges").uncheck()
    for _ in range(2):
        block.get_by_role("button", name="Test", exact=True).press("Enter")
    scores = [row[1][:4] for row in cells(block.locator("table"))]
    assert scores == ["10.0", "20.0", "26.7", "30.3", "67.0", "91.0", "n/a"]
    table.rows.sort(key=lambda row: (row.cells[1].text == "n/a", row.cells[1].text))
    keys = ["strategy", "test", "forgetting", "anytime", "seeds", "train_seconds", "train_flops", "memory_bytes"]
    assert saved(block, "Save LaTeX")[1] == table.latex([table.keys.index(key) for key in keys])


def test_any_two_rows_can_be_compared_seed_by_seed(page, shared_records, section_of):
    section = section_of(shared_records.folder)
    block = page.locator(".pairs")
    rows = section.comparison.scored  # the bound, er, agem, the nasty name and naive
    for first, second in [(rows[0], rows[4]), (rows[3], rows[0]), (rows[1], rows[3]), (rows[4], rows[3])]:
        block.get_by_label("First row").select_option(label=first.label)
        block.get_by_label("Second row").select_option(label=second.label)
        difference = section.differences.between(first, second, "test")
        expected = [first.score("test"), second.score("test")]
        expected += section.differences.cells(difference, first.label, second.label)
        assert cells(block.locator("[data-name=pair]")) == [["Test", *(cell.text for cell in expected)]]
    block.get_by_label("First row").select_option(label="agem")
    block.get_by_label("Second row").select_option(label="naive")
    assert cells(block.locator("[data-name=pair]"))[0][3:5] == ["+10.3 ± 1.4", "3 of 3"]
    seeds = cells(block.locator("[data-name=pair-seeds]"))
    assert seeds == [["Test: agem", "31.0", "40.0", "20.0"], ["Test: naive", "20.0", "30.0", "10.0"]]


def test_a_curve_can_be_read_hidden_zoomed_and_saved(page):
    figure, readout = chart(page, "curve-test"), page.locator("#readout")
    markers = figure.locator(".values_marks > path")
    markers.last.hover(force=True)
    expect(readout).to_contain_text("Training done, %: 100.0")
    assert readout.locator("div").all_inner_texts()[0] == "er: 67.0 ± 18.8"
    assert f"{NASTY}: 26.7" in readout.inner_text() and readout.locator(".current").inner_text().startswith("naive")
    page.mouse.move(0, 0)
    for key in ["ArrowRight"] * 6 + ["ArrowDown"]:
        figure.locator(".canvas").press(key)
    expect(readout.locator(".current")).to_have_text("agem: 30.3 ± 24.9")

    gallery = page.locator(".gallery", has=figure)
    gallery.get_by_role("button", name="Hide all").click()
    expect(markers).to_have_count(0)
    gallery.get_by_label(NASTY).check()
    expect(markers).to_have_count(6)
    gallery.get_by_label("Around each curve").select_option("seeds")
    expect(figure.locator(".mark-line > path")).to_have_count(3 + 1)
    figure.get_by_role("button", name="Zoom in").click()
    expect(figure.locator(".role-axis-label text").first).to_have_text("50")

    texts = list(ElementTree.fromstring(saved(figure, "SVG")[1]).itertext())
    assert NASTY in texts and "naive" not in texts
    assert "\nnaive,100.0,20.0,24.8\n" in saved(figure, "CSV")[1]

    logged = chart(page, "alert-1-second")
    logged.locator(".values_marks > path").nth(25).hover(force=True)
    expect(readout).to_have_text("Training done, %: 50.0er: 25 ± 0")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    expect(logged.locator(".role-axis-label text").first).not_to_have_text("0")


def test_what_was_forgotten_and_confused_is_found_by_name(page):
    block = page.locator(".close-ups")
    assert cells(block.locator("[data-name^=confusions]"))[0][1] == NASTY
    block.get_by_label("Row").select_option(label=NASTY)
    expect(block.locator("h4").first).to_have_text(f"Forgetting, class by class: {NASTY}")
    block.get_by_label("Find by name").fill("2")
    block.get_by_label("Row").select_option(label="naive")
    assert cells(block.locator("[data-name^=forgetting]"))[0][:4] == ["2", "7.0", "10", "70.0 ± 24.8"]
    confusions = cells(block.locator("[data-name^=confusions]"))
    assert confusions == [["1", "2", "24", "30", "80.0"], ["2", "3", "24", "30", "80.0"]]
    expect(block.locator(".examples figure:visible")).to_have_count(2)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")

    block.locator(".pair select").select_option(label="1")
    chart(page, "forgetting-naive-seed-1").locator(".values_marks > path").nth(4).hover(force=True)
    expect(page.locator("#readout")).to_have_text("Training done, %: 1008: 60.0 points forgotten")


def test_on_a_phone_in_the_dark_and_on_paper(open_page, report):
    page = open_page(report, width=390, color_scheme="dark", permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert cut_off(page) == []
    commands = page.locator(".commands").last
    commands.get_by_role("button", name="Copy").click()
    expect(commands.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "colorfast run --strategy broken --seed 0\n"

    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
        return int(re.findall(r"\d+", colour)[0])

    assert brightness("body", "backgroundColor") < 50 and brightness(".role-axis-label text", "color") > 200
    page.set_viewport_size({"width": A4_WIDTH, "height": 900})
    page.emulate_media(media="print")
    assert cut_off(page) == [] and brightness("body", "backgroundColor") == 255
    page.emulate_media(media="screen")
    page.get_by_role("button", name="Light theme").click()
    assert brightness("body", "backgroundColor") == 255


def test_old_runs_of_two_scenarios_draw_and_link_to_each_other(open_page, format_1, tmp_path):
    page = open_page(colorfast.report(format_1, tmp_path / "report.html"), width=390)
    assert cut_off(page) == [] and page.locator(".steps img").count() and page.locator(".examples img").count()
    assert "Experience replay" in page.locator(".names").first.inner_text()
    page.locator("#comparison-1 .commands").scroll_into_view_if_needed()
    picker = page.locator("#comparison-1 .go-to")
    expect(picker).to_be_in_viewport()
    picker.select_option("#comparison-2")
    expect(page.locator("#comparison-2 h2")).to_be_in_viewport()
