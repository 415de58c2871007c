"""All that the report holds about each comparison. The page and the exported files are both made from this."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from colorfast.reports import figures, tables
from colorfast.reports.chart import Gallery
from colorfast.reports.close_ups import Allowance, CloseUp, close_up
from colorfast.reports.comparison import Comparison
from colorfast.reports.differences import Differences
from colorfast.reports.grouping import task_digest
from colorfast.reports.labels import varying
from colorfast.reports.table import Table
from colorfast.reports.verdict import verdict
from colorfast.reports.wording import file_part, unique

MOST_CLOSE_UPS = 100  # rows, in a whole report


@dataclass
class Section:
    comparison: Comparison
    title: str
    prefix: str  # of its files' names. It depends on this comparison alone, so other runs never change it
    verdict: list[str]
    differences: Differences
    tables: dict[str, Table]
    scores: Gallery | None
    breakdowns: list[tuple[Gallery, Table]]
    galleries: list[Gallery]
    close_ups: list[CloseUp]

    @property
    def is_on_test_data(self) -> bool:
        return self.comparison.header["evaluated_on"] == "test"

    def file_name(self, name: str) -> str:
        """Without its extension."""
        return f"{self.prefix}-{'-'.join(map(file_part, name.split('-', 1)))}"


def make_sections(comparisons: Sequence[Comparison]) -> list[Section]:
    most_each = _fair_share([len(comparison.scored) for comparison in comparisons], MOST_CLOSE_UPS)
    chosen = [figures.first_choice(comparison, most_each) for comparison in comparisons]
    allowance = Allowance.among(max(1, sum(map(len, chosen))))
    return [
        _section(comparison, title, [close_up(comparison, entry, allowance) for entry in entries])
        for comparison, title, entries in zip(comparisons, _titles(comparisons), chosen, strict=True)
    ]


def _section(comparison: Comparison, title: str, close_ups: list[CloseUp]) -> Section:
    header, differences = comparison.header, Differences(comparison)
    made = [
        tables.summary_table(comparison),
        tables.detail_table(comparison),
        tables.difference_table(comparison, differences),
        tables.seed_table(comparison),
    ]
    name = file_part(f"{header['scenario']} {header['data']['name']}")
    if header["evaluated_on"] != "test":
        name += "-validation"
    return Section(
        comparison=comparison,
        title=title,
        prefix=f"{name}-{task_digest(attempt for entry in comparison.entries for attempt in entry.attempts)}",
        verdict=verdict(comparison, differences),
        differences=differences,
        tables={table.name: table for table in made},
        scores=figures.scores(comparison),
        breakdowns=list(_breakdowns(comparison)),
        galleries=figures.galleries(comparison),
        close_ups=close_ups,
    )


def _breakdowns(comparison: Comparison) -> Iterator[tuple[Gallery, Table]]:
    for breakdown in comparison.description.breakdowns:
        if parts := figures.breakdown_parts(comparison, breakdown):
            gallery = figures.breakdown_gallery(comparison, breakdown, parts)
            yield gallery, tables.breakdown_table(comparison, breakdown, parts)


def _fair_share(wishes: Sequence[int], total: int) -> int:
    """The highest limit on each wish at which they fit in `total`, and at least 1."""
    fitting = [limit for limit in range(1, total + 1) if sum(min(wish, limit) for wish in wishes) <= total]
    return max(fitting, default=1)


def _titles(comparisons: Sequence[Comparison]) -> list[str]:
    """Comparisons with the same scenario and data are told apart by the settings in which they differ."""
    alike = defaultdict(list)
    for comparison in comparisons:
        header = comparison.header
        title = f"{header['scenario']} on {header['data']['name']} data"
        alike[title if header["evaluated_on"] == "test" else f"{title}, validation"].append(comparison)
    titles = {}
    for title, group in alike.items():
        shared = [{"data": each.header["data"]["origin"]} | each.shared_settings for each in group]
        names = varying(shared)[:3]
        for comparison, settings in zip(group, shared, strict=True):
            parts = [f"{name}={settings[name]}" for name in names if name in settings]
            titles[comparison] = f"{title} ({', '.join(parts)})" if parts else title
    return unique(titles[comparison] for comparison in comparisons)
