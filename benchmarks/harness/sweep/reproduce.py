"""A paper's experiment, as a sweep with a report."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.sweep.execution import Executor, Resources
from colorfast.benchmarks.harness.sweep.papers import buzzega, jin, marois
from colorfast.benchmarks.harness.sweep.papers.recipe import Row
from colorfast.benchmarks.harness.sweep.sweep import Sweep, check_used, seed_list
from colorfast.errors import UserError, unknown_name
from colorfast.reports.paper import Paper, PaperRow
from colorfast.reports.report import report as write_report

RECIPES = marois.RECIPES | jin.RECIPES | buzzega.RECIPES


def reproduce(
    recipe: str,
    *,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 3,
    settings: Mapping[str, object] | None = None,
    rows: str | Iterable[str] = (),
    **resources: Any,
) -> tuple[Path | None, Sweep]:
    """Run a paper's experiment, and write its report to `out`/`recipe`.html and its table to `recipe`.csv.

    Returns the report, or None after a dry run, and the runs. With `rows`, such as "split er", only the rows whose
    labels have those words are run.
    """
    if recipe not in RECIPES:
        raise unknown_name("recipe", recipe, RECIPES)
    title, all_rows = RECIPES[recipe]
    chosen_rows, numbers, given = _chosen_rows(all_rows, rows), seed_list(seeds), dict(settings or {})
    common = {name: value for name, value in given.items() if all(row.needs != name for row in all_rows)}
    for name in common:
        if all(name in row.settings for row in chosen_rows):
            raise UserError(f"{recipe} fixes {name} in each of these rows. To try other values, use `sweep`.")
    chosen_resources = Resources(**resources)
    choices = {row.label: Choices(row.scenario, row.model, row.strategy) for row in chosen_rows}
    with Executor(chosen_resources, list(choices.values()), len(chosen_rows) * len(numbers)) as executor:
        plans: dict[str, list[Plan]] = {}
        for row in chosen_rows:
            if not row.needs or row.needs in given:
                experiment = Experiment(choices[row.label])
                usable = common | ({row.needs: given[row.needs]} if row.needs else {})
                found = experiment.scenario.kind.find_data(data)
                plan = plan_for(experiment, found, usable | dict(row.settings), lenient=True)
                plans[row.label] = [replace(plan, seed=seed) for seed in numbers]
        everything = [plan for row_plans in plans.values() for plan in row_plans]
        if len({plan.data.is_builtin for plan in everything}) > 1:
            raise UserError(f"{recipe} would mix real and built-in data. Name all of its data sets with --data.")
        check_used(given, everything)
        done = Sweep(executor.execute(everything))
    if chosen_resources.dry_run or not done.runs:
        return None, done

    outcome_of = {outcome.plan.key: outcome for outcome in done.outcomes}
    paper_rows = []
    for row in chosen_rows:
        outcomes = [outcome_of[plan.key] for plan in plans.get(row.label, ())]
        paper_rows.append(
            PaperRow(
                label=row.label,
                metric=row.metric,
                published=row.published,
                runs=[outcome.run for outcome in outcomes if outcome.run],
                failures={outcome.plan.seed: outcome.error for outcome in outcomes if outcome.error},
                note=_note(row, common) if row.label in plans else f"Not run: it needs --set {row.needs}=PATH",
                published_sd=row.published_sd,
                published_runs=row.published_runs,
            )
        )
    path = Path(chosen_resources.out).expanduser() / f"{recipe}.html"
    folders = [outcome.folder for outcome in done.outcomes if outcome.folder]
    failures = [(outcome.plan.label, str(outcome.error)) for outcome in done.failures if not outcome.folder]
    paper = Paper(title, paper_rows, common)
    report = write_report(folders, path, paper=paper, failures=failures)
    path.with_suffix(".csv").write_text(paper.table().csv(), encoding="utf-8")
    if chosen_resources.progress:
        tqdm.write(f"\n{paper.text()}")
    return report, done


def _note(row: Row, given: Mapping[str, object]) -> str:
    kept = [f"This row keeps {name}={value}." for name, value in row.settings.items() if name in given]
    return " ".join(filter(None, [row.note, *kept]))


def _chosen_rows(rows: Sequence[Row], wanted: str | Iterable[str]) -> Sequence[Row]:
    """For each text of `wanted`, the rows whose labels have all its words."""
    labels = set()
    for text in [wanted] if isinstance(wanted, str) else wanted:
        matching = {row.label for row in rows if _words(text) <= _words(row.label)}
        if not matching:
            raise UserError(f"No row has the words {text!r}. The rows are: {'; '.join(row.label for row in rows)}.")
        labels |= matching
    return [row for row in rows if row.label in labels] or rows


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w+-]+", text.lower()))
