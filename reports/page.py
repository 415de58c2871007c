"""The report as one HTML file. Its scripts only display: every number in it is computed and written in Python."""

import gzip
import json
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

import colorfast
from colorfast.reports import attention, glossary, labels, markup
from colorfast.reports.chart import Chart, Gallery, Heatmap
from colorfast.reports.collection import Problem
from colorfast.reports.description import as_title, plural
from colorfast.reports.overview import overview_table
from colorfast.reports.sections import Section
from colorfast.reports.specs import chart_spec, heatmap_spec
from colorfast.reports.table import Table, percent
from colorfast.reports.wording import counted, encoded, printable

if TYPE_CHECKING:
    from colorfast.reports.paper import Paper

GENERATOR = b'<meta name="generator" content="colorfast'
_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ["common.js", "tables.js", "readout.js", "charts.js", "pairs.js", "page.js"]


class Store:
    """What the page's scripts need. Each method keeps an item, and returns the number that the markup finds it by."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._pictures: dict[bytes, int] = {}

    def table(self, table: Table) -> int:
        latex = {"latex": table.latex_pieces(), "comment": table.latex_comment(), "alignments": table.alignments()}
        return self._keep({"csv": table.csv_pieces(), **latex})

    def chart(self, chart: Chart, gallery: Gallery) -> int:
        return self._keep({"kind": chart.kind, "spec": chart_spec(chart, gallery), "csv": chart.table().csv()})

    def heatmap(self, heatmap: Heatmap) -> int:
        return self._keep({"kind": "heatmap", "spec": heatmap_spec(heatmap), "csv": heatmap.table().csv()})

    def pairs(self, section: Section) -> int:
        comparison, metrics = section.comparison, []
        for metric in comparison.compared:
            by_seed = [entry.by_seed(metric) for entry in comparison.scored]
            metrics.append({
                "scores": [entry.score(metric).text for entry in comparison.scored],
                "seeds": [{seed: percent(value).text for seed, value in row.items()} for row in by_seed],
                **section.differences.for_page(metric),
            })  # fmt: skip
        return self._keep(metrics)

    def picture(self, content: bytes, kind: str = "jpeg") -> int:
        if content not in self._pictures:
            self._pictures[content] = self._keep(f"data:image/{kind};base64,{_base64(content)}")
        return self._pictures[content]

    def panel(self, html: str) -> int:
        """For a part of the page that is inserted only when the reader asks for it."""
        return self._keep(encoded(html).decode())

    def packed(self) -> str:
        """In base64, no user's text can end the element that holds it."""
        content = json.dumps(self._items, separators=(",", ":"), allow_nan=False)
        return _base64(gzip.compress(content.encode(), compresslevel=4, mtime=0))

    def _keep(self, item: Any) -> int:
        self._items.append(item)
        return len(self._items) - 1


def render_page(
    sections: Sequence[Section], problems: Sequence[Problem], paper: Paper | None, chart_library: bytes
) -> bytes:
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"as_title": as_title, "plural": plural, "counted": counted, "printable": printable}
    environment.globals |= {"store": Store(), "glossary": glossary, "labels": labels, "attention": attention}
    environment.globals["markup"] = markup
    page = environment.get_template("report.html").render(
        sections=sections,
        overview=overview_table(sections),
        problems=problems,
        paper=paper,
        version=colorfast.__version__,
        script=script,
        script_digest=_base64(sha256(script.encode()).digest()),
        chart_library=_base64(chart_library),
    )
    return encoded(page)


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
