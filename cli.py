"""The command line. Each command is a thin call into the Python API, imported late so that --help is quick."""

import gc
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
from click.core import ParameterSource

import colorfast
from colorfast.cli_options import (
    STRATEGY_SPEC,
    config_option,
    data_option,
    device_option,
    grid_options,
    model_option,
    name_argument,
    out_option,
    parse_settings,
    resource_options,
    scenario_option,
    seeds_option,
    settings_option,
    single_option,
    table_option,
    tracker_options,
    trials_option,
    trust_option,
)
from colorfast.errors import USER_CODE_NOTE, UserError
from colorfast.process import exit_at_once

_WHOLE_PROGRAM = "whole program"


class _Program(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Run as a whole program. At a normal exit, torch would report the objects that `load` froze as leaks."""
        sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115  the caller may have closed it
        status: object = 0
        try:
            self.main(*args, obj=_WHOLE_PROGRAM, **kwargs)
        except SystemExit as stop:
            status = stop.code or 0
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            status = 1
        if not isinstance(status, int):
            click.echo(status, err=True)
            status = 1
        exit_at_once(status)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt as stop:
            click.echo("\nStopped. The same command goes on from here.", err=True)
            raise SystemExit(128 + (stop.args[0] if stop.args else 2)) from None
        except BrokenPipeError:
            raise  # click exits quietly
        except OSError as error:
            if USER_CODE_NOTE in getattr(error, "__notes__", ()):
                raise
            raise click.ClickException(f"{error}. Check the path, its permissions and the free space.") from None


def load(name: str) -> Any:
    """A function of the API. Searching the libraries' objects for garbage would take a quarter of the start-up."""
    if click.get_current_context().obj != _WHOLE_PROGRAM:
        return getattr(colorfast, name)
    gc.disable()
    try:
        return getattr(colorfast, name)
    finally:
        gc.freeze()
        gc.enable()


def _with_config(options: dict[str, Any]) -> dict[str, Any]:
    """What is typed comes first, then the config file, then the defaults."""
    context = click.get_current_context()
    if path := options.pop("config"):
        typed = [name for name in options if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
        return options | load("read_config")(path, context.command.name, **{name: options[name] for name in typed})
    for option in context.command.params:
        if option.name in ("scenario", "strategy", "strategies") and not options[option.name]:
            raise click.MissingParameter(ctx=context, param=option)
    return options


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(colorfast.__version__, prog_name="colorfast")
def main() -> None:
    """Does a model keep what it learned, and recombine it, as its data shifts?"""
    from colorfast.progress import quieten_libraries

    quieten_libraries()


@main.command()
@config_option
@scenario_option
@single_option("--strategy", metavar="SPEC", help=STRATEGY_SPEC)
@model_option
@data_option
@single_option("--seed", default=0, type=int, help="Sets the stream's order and the initial weights.")
@settings_option
@device_option
@tracker_options
@out_option
def run(**options: Any) -> None:
    """Train and test one strategy. The same command again resumes it."""
    from colorfast.reports.text import run_table

    click.echo("\n" + run_table(load("run")(**_with_config(options))))


@main.command()
@grid_options
@seeds_option(3)
@single_option("--tuned", metavar="FILE", help="Each strategy's settings, as `tune` wrote them.")
@resource_options
def sweep(**options: Any) -> None:
    """Run strategies by seeds by settings. Finished runs are skipped."""
    options = _with_config(options)
    _conclude(load("sweep")(**options), f"Compare them: {shlex.join(['colorfast', 'report', options['out']])}")


@main.command()
@grid_options
@seeds_option(1)
@trials_option
@single_option("--metric", metavar="NAME", help="What to choose by, such as harmonic_mean. Default: the headline.")
@resource_options
def tune(**options: Any) -> None:
    """Choose each strategy's settings on validation data, for `sweep --tuned`."""
    from colorfast.reports.listings import tuning_table

    path, done = load("tune")(**_with_config(options))
    _conclude(
        done, f"{tuning_table(path)}\n\nUse them: colorfast sweep --tuned {shlex.quote(str(path))} ..." if path else ""
    )


@main.command()
@grid_options
@single_option("--budget-mb", type=float, metavar="MB", help="The most that each strategy may keep. It is required.")
@seeds_option(3)
@trials_option
@single_option("--metric", metavar="NAME", help="To tune and rank by. Default: harmonic_mean, or else the headline.")
@resource_options
def study(**options: Any) -> None:
    """Compare strategies fairly: tune each alike, run the seeds at one budget, and report."""
    from colorfast.reports.report import ranking_text

    done = load("study")(**_with_config(options))
    if not done.report:
        _conclude(done.trials, "")
        click.echo("These are the trials. Each strategy's seeds follow them.")
        return
    for name, reason in [*done.left_out.items(), *((item.plan.label, item.error) for item in done.seeds.failures)]:
        click.echo(f"\nNo result for {name}: {reason}", err=True)
    if folders := [run.folder for run in done.seeds.runs]:
        click.echo(f"\n{ranking_text(folders, done.metric)}")
    click.echo(f"\nReport: {done.report}")
    raise SystemExit(int(done.has_faults or not folders))


@main.command()
@click.argument("recipe", metavar="cogent-table2|gqa-curves|gqa-memory|gqa-hypernet|der-mnist")
@click.option("--rows", multiple=True, metavar="WORDS", help='Only rows with these words, as in "split er"; repeat it.')
@data_option
@seeds_option(3)
@settings_option
@resource_options
def reproduce(**options: Any) -> None:
    """Run one of the papers' experiments, and write its report."""
    path, done = load("reproduce")(**options)
    lines = [f"Report: {path}"] if path else []
    if not all(finished.result["data"]["is_full"] for finished in done.runs):
        lines.insert(0, "This is no reproduction: it is not on the full data.")
    _conclude(done, "\n".join(lines))


def _conclude(done: Any, advice: str) -> None:
    if not done.runs and not done.failures:
        click.echo(
            "\n".join([*(outcome.plan.label for outcome in done.outcomes), f"Planned runs: {len(done.outcomes):,}."])
        )
        return
    for failure in done.failures:
        click.echo(f"\nFAILED: {failure.plan.label}\n{failure.error}", err=True)
    click.echo(f"\nFinished runs: {len(done.runs):,}. Failed: {len(done.failures):,}.")
    click.echo(advice if done.runs else "")
    if done.failures:
        raise SystemExit(1)


@main.command()
@click.argument("folders", nargs=-1, metavar="[DIR]...")
@click.option("--out", default="report.html", show_default=True, metavar="FILE", help="The HTML file to write.")
@click.option("--export", metavar="DIR", help="Also write each table as CSV and LaTeX, and each figure, here.")
@click.option("--figures", "figure_format", default="svg", show_default=True, type=click.Choice(["svg", "pdf"]))
@click.option("--rank-by", metavar="METRIC", help="Such as harmonic_mean. Default: each scenario's headline.")
@click.option("--columns", metavar="A,B,C", help="The metrics and costs in the exported main table.")
def report(folders: Sequence[str], columns: str | None, **options: Any) -> None:
    """Compare the runs under each DIR (by default, runs) in one HTML file."""
    options["columns"] = [name.strip() for name in columns.split(",")] if columns else None
    click.echo(f"Report: {load('report')(folders or 'runs', **options)}")


@main.command("runs")
@click.argument("folders", nargs=-1, metavar="[DIR]...")
def list_runs(folders: Sequence[str]) -> None:
    """List the runs under each DIR (by default, runs), with their state, result and size."""
    from colorfast.reports.use_text import runs_table

    click.echo(runs_table(load("list_runs")(folders or "runs")))


@main.command()
@click.argument("run", metavar="RUN")
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@single_option("--question", metavar="TEXT", help="What MAC or S-MAC should answer about each image.")
@single_option("--box", metavar="L,T,R,B", help="Use only this part of each image, in pixels.")
@single_option("--condition", metavar="NAME", help="The object or condition, for a model that must be told it.")
@single_option("--task", type=int, metavar="N", help="The task, for a model with a head for each.")
@single_option("--top", default=1, type=int, metavar="N", help="Answers for each image.")
@device_option
@trust_option
@table_option
def predict(out: str | None, **options: Any) -> None:
    """Apply the model of the run in the folder RUN to image files, or to folders of them."""
    from colorfast.reports.use_text import predictions_table

    answers = load("predict")(**options)
    click.echo(predictions_table(answers))
    _write_table(out, answers)


@main.command()
@click.argument("run", metavar="RUN")
@click.option(
    "--data", multiple=True, metavar="PATH", help="What to test on; repeat it for several. Default: the run's."
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="Change a setting of the scenario, such as a column's name.",
)
@device_option
@trust_option
@table_option
def evaluate(out: str | None, **options: Any) -> None:
    """Test the model of the run in the folder RUN again, or on other data."""
    from colorfast.reports.use_text import evaluation_table

    evaluation = load("evaluate")(**options)
    click.echo(evaluation_table(evaluation.metrics, evaluation.sizes, evaluation.notes, evaluation.data))
    _write_table(out, evaluation.predictions)


def _write_table(path: str | None, table: Any) -> None:
    from colorfast.reports.csv_files import write_table

    if path:
        write_table(Path(path).expanduser(), table)


@main.command()
@click.argument("folders", nargs=-1, metavar="[DIR]...")
@single_option("--unused-days", default=30, type=int, metavar="N", help="Also free caches not used for this long.")
@click.option("--yes", is_flag=True, help="Remove without asking.")
def clean(folders: Sequence[str], unused_days: int, yes: bool) -> None:
    """Free outdated stores and caches, and the useless checkpoints under each DIR (by default, runs)."""
    from colorfast.reports.use_text import removal_table
    from colorfast.storage import size_text

    items = load("removable")(folders or "runs", unused_days=unused_days)
    click.echo(removal_table([(item.path, item.bytes, item.reason) for item in items]))
    if items and (yes or (sys.stdin.isatty() and click.confirm("Remove these?"))):
        click.echo(f"Freed {size_text(sum(item.bytes for item in load('clean')(items)))}.")
    elif items:
        click.echo("Nothing was removed. To remove these, add --yes.")


@main.command("list")
@click.option("--strategy", "strategies", multiple=True, metavar="SPEC", help="Show only this strategy.")
@single_option("--scenario", metavar="SPEC", help="Show only this scenario.")
@single_option("--model", metavar="SPEC", help="Show only this model.")
def list_components(strategies: Sequence[str], **options: Any) -> None:
    """Show scenarios, strategies and models, with their settings."""
    from colorfast.reports.listings import components_table

    click.echo(components_table(load("list_components")(*strategies, **options)))


@main.group("data")
def data_commands() -> None:
    """Download, prepare and inspect data."""


@data_commands.command()
@click.argument("name", metavar="gqa|clevr|cogent|mnist|cifar10|cifar100|glove")
@click.option("--to", metavar="DIR", help="Where the archives go. Default: COLORFAST_HOME/downloads.")
@click.option("--mirror", metavar="URL", help="A folder on another server that holds the same archives.")
def download(name: str, **options: Any) -> None:
    """Fetch and verify the official archives. The same command again resumes."""
    paths = list(map(str, load("download_data")(name, **options)))
    use = (
        f"Use it with --set {shlex.quote(f'glove={paths[0]}')}"
        if name == "glove"
        else "Commands without --data use it."
    )
    click.echo("\n".join([*paths, use]))


@data_commands.command()
@name_argument
@data_option
@settings_option
@device_option
def prepare(**options: Any) -> None:
    """Decode the images or extract their features once, and make official data the default."""
    from colorfast.reports.text import data_line

    for name, prepared in load("prepare_data")(**options).items():
        lines = [data_line(prepared), *prepared.get("notes", ()), *(f"Store: {path}" for path in prepared["stores"])]
        if prepared.get("is_default", True):
            lines.append(f"Commands without --data use this as {name}.")
        click.echo("\n".join(lines))


@data_commands.command()
@name_argument
@data_option
@settings_option
def info(**options: Any) -> None:
    """Show what the data holds, how it is split, and what is left out and why."""
    from colorfast.reports.listings import data_table

    click.echo("\n\n".join(data_table(*item) for item in load("data_info")(**options).items()))


if __name__ == "__main__":
    main()
