"""The examples in the tutorials run as they are written, and the manual's links lead somewhere."""

import re
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from support import ROOT, TINY_MODEL, TINY_SPLIT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = ["tutorial", "tutorial-model", "tutorial-scenario", "strategy-examples"]
SMALL = TINY_SPLIT | {"image_size": 16, "eval_points": 1}
CODE_BLOCK = re.compile(r"(?:Save\sthis\sas\s`(?P<file>\S+)`:\s+)?```(?P<language>\w*)\n(?P<code>.*?)```", re.DOTALL)


def blocks(page):
    return list(CODE_BLOCK.finditer((ROOT / f"docs/{page}.md").read_text("utf-8")))


FILES = {block["file"]: block["code"] for page in TUTORIALS for block in blocks(page) if block["file"]}


@pytest.fixture
def follow(world, tmp_path, monkeypatch, capsys):
    """Runs a page's commands and scripts in order, and gives what they print and the runs that they leave."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, code in FILES.items():
        Path(name).write_text(code, "utf-8")

    def on_small_data(function, scenario, *arguments, **options):
        """The built-in world and ResNet-34 would take minutes."""
        if scenario.startswith("gqa"):
            small = SMALL if options.get("model") else SMALL | {"weights": "random"}
            options |= {"data": world, "model": options.get("model") or TINY_MODEL}
            options["settings"] = small | options["settings"]
        return function(scenario, *arguments, **options)

    monkeypatch.setattr(colorfast, "run", partial(on_small_data, colorfast.run, report=False), raising=False)
    monkeypatch.setattr(colorfast, "sweep", partial(on_small_data, colorfast.sweep), raising=False)

    def follow(page):
        printed = []
        for block in blocks(page):
            if block["language"] == "sh":
                printed += map(invoke, block["code"].replace("\\\n", "").splitlines())
            elif not block["file"]:
                exec(block["code"], {"__name__": "__main__"})
                printed.append(capsys.readouterr().out)
        return printed, [colorfast.load_run(path.parent) for path in sorted(Path().rglob("result.json"))]

    yield follow
    for name in FILES:
        sys.modules.pop(Path(name).stem, None)


def invoke(line):
    program, *arguments = shlex.split(line)
    assert program == "colorfast"
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, f"{line}\n{done.output}"
    return done.output


def test_the_strategy_tutorial(follow):
    printed, runs = follow("tutorial")
    assert "strength=0.01" in printed[0]
    assert {run.result["strategy"] for run in runs} == {"Shrink", "er+Shrink", "er"}
    assert re.search(r"shrink +er +difference\nmean ", printed[3])
    assert "Differences from" in Path("report.html").read_text("utf-8")


def test_the_model_tutorial(follow):
    printed, runs = follow("tutorial-model")
    assert "width=16" in printed[0]
    assert [run.result["model"] for run in runs] == ["Net", "Linear", "Net", "test_vit"]
    assert runs[1].result["settings"]["lr"] == 1e-3
    assert len(FILES["net.py"].splitlines()) < 15


def test_the_scenario_tutorial(follow):
    _, runs = follow("tutorial-scenario")
    [patterns] = [run for run in runs if run.result["scenario"] == "make"]
    assert patterns.headline > 0.5, "without replay, only the last two classes of ten are known"
    assert len(runs) == 8 and all(run.metrics["forgetting"] is not None for run in runs)
    assert all(run.headline > 0.7 for run in runs if run is not patterns)
    assert "Tell horizontal from vertical stripes" in Path("stripes.html").read_text("utf-8")
    assert len(FILES["stripes.py"].splitlines()) < 40


def test_the_strategy_examples(follow):
    _, runs = follow("strategy-examples")
    by_name = {run.result["strategy"]: run for run in runs}
    assert by_name.keys() == {"ACE", "GDumb", "Contrastive", "Repeat", "er+LoRA"}
    for name, run in by_name.items():
        assert run.headline > 0.3 and not run.result["ineffective"] and not run.result["unranked"], name
    assert set(by_name["ACE"].logged["name"]) == {"replay loss"}
    assert "several steps on a batch" in by_name["Repeat"].result["privileges"]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.is_file() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
