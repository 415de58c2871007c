"""The two papers' experiments, as sweeps with a report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.sweep.execution import Executor, Resources
from colorfast.benchmarks.harness.sweep.sweep import Sweep, check_used, seed_list
from colorfast.errors import UserError, unknown_name
from colorfast.reports.paper import Paper, PaperRow
from colorfast.reports.report import report as write_report

SORTED, SHUFFLED = "gqa-nonstationary", "gqa-stationary"


@dataclass(frozen=True)
class Row:
    label: str
    scenario: str
    strategy: str
    metric: str = "seen"
    published: float | None = None  # None where the paper has only a curve
    model: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    needs_glove: bool = False


def _table_2(label: str, scenario: str, metric: str, published: float, model: str = "smac") -> Row:
    strategy = "naive" if scenario == "clevr" else "finetune"
    return Row(label, scenario, strategy, metric, published, model, {"split_by": "question"})


def _table_1(label: str, strategy: str, features: str, published: float, **settings: object) -> Row:
    chosen = {"features": features, **settings}
    return Row(f"{label}, {features} features", SORTED, strategy, "seen", published, None, chosen, "GloVe" in label)


_GQA_PAPER = "Jin, Visually Grounded Concept Learning from Streaming Data"
RECIPES: dict[str, tuple[str, list[Row]]] = {
    "cogent-table2": (
        "Table 2 of Marois et al., On transfer learning using a MAC model variant",
        [
            _table_2("(a) MAC: CLEVR, tested on CLEVR", "clevr", "clevr", 0.9617, "mac"),
            _table_2("(b) S-MAC: CLEVR, tested on CLEVR", "clevr", "clevr", 0.9529),
            _table_2("(c) S-MAC: A, tested on A", "cogent", "a_before", 0.9591),
            _table_2("(d) S-MAC: CLEVR, tested on A", "clevr", "a", 0.9547),
            _table_2("(e) S-MAC: CLEVR, tested on B", "clevr", "b", 0.9558),
            _table_2("(f) S-MAC: A, tested on B", "cogent", "b_before", 0.7871),
            _table_2("(g) S-MAC: A then B, tested on A", "cogent", "a_after", 0.9124),
            _table_2("(h) S-MAC: A then B, tested on B", "cogent", "b_after", 0.9455),
            _table_2("(i) S-MAC: CLEVR then B, tested on A", "clevr-to-cogent", "a_after", 0.9211),
            _table_2("(j) S-MAC: CLEVR then B, tested on B", "clevr-to-cogent", "b_after", 0.9295),
        ],
    ),
    "gqa-curves": (
        f"Figures 2 and 3 of {_GQA_PAPER}",
        [
            Row(f"{strategy}, {order}", scenario, strategy)
            for scenario, order in ((SORTED, "sorted by object"), (SHUFFLED, "shuffled"))
            for strategy in ("naive", "er", "agem", "offline")
        ],
    ),
    "gqa-memory": (
        f"Figure 5 of {_GQA_PAPER}",
        [
            Row("No memory", SORTED, "naive"),
            *(Row(f"ER, {size:,} stored", SORTED, "er", settings={"memory": size}) for size in (20, 100, 500)),
        ],
    ),
    "gqa-hypernet": (
        f"Table 1 of {_GQA_PAPER}",
        [
            _table_1("ER", "er", "offline", 0.657),
            _table_1("Hypernetwork", "hypernet", "imagenet", 0.320),
            _table_1("Hypernetwork", "hypernet", "offline", 0.556),
            _table_1("Hypernetwork with GloVe", "hypernet", "imagenet", 0.301),
            _table_1("Hypernetwork with GloVe", "hypernet", "offline", 0.532),
            _table_1("Hypernetwork without regularisation", "hypernet", "offline", 0.516, beta=0),
            _table_1("Offline", "offline", "offline", 0.730),
        ],
    ),
}


def reproduce(
    recipe: str,
    *,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 3,
    settings: Mapping[str, object] | None = None,
    **resources: Any,
) -> tuple[Path | None, Sweep]:
    """Run a paper's experiment, and write its report to `out`/`recipe`.html.

    Returns the report, or None after a dry run, and the runs. The rows with GloVe need the setting `glove`.
    """
    if recipe not in RECIPES:
        raise unknown_name("recipe", recipe, RECIPES)
    (title, rows), numbers, given = RECIPES[recipe], seed_list(seeds), dict(settings or {})
    chosen_resources = Resources(**resources)
    choices = {row.label: Choices(row.scenario, row.model, row.strategy) for row in rows}
    with Executor(chosen_resources, list(choices.values()), len(rows) * len(numbers)) as executor:
        plans: dict[str, list[Plan]] = {}
        for row in rows:
            if "glove" in given or not row.needs_glove:
                experiment = Experiment(choices[row.label])
                usable = {name: value for name, value in given.items() if name != "glove" or row.needs_glove}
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
    for row in rows:
        outcomes = [outcome_of[plan.key] for plan in plans.get(row.label, ())]
        paper_rows.append(
            PaperRow(
                label=row.label,
                metric=row.metric,
                published=row.published,
                runs=[outcome.run for outcome in outcomes if outcome.run],
                failures={outcome.plan.seed: outcome.error for outcome in outcomes if outcome.error},
                note="" if row.label in plans else "Not run: it needs --set glove=PATH",
            )
        )
    path = Path(chosen_resources.out).expanduser() / f"{recipe}.html"
    folders = [outcome.folder for outcome in done.outcomes if outcome.folder]
    failures = [(outcome.plan.label, str(outcome.error)) for outcome in done.failures if not outcome.folder]
    paper = Paper(title, paper_rows, {name: value for name, value in given.items() if name != "glove"})
    return write_report(folders, path, paper=paper, failures=failures), done
