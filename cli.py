"""The command line. Each command is a thin call into the Python API, imported late so that --help is quick."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import click

import colorfast
from colorfast.errors import STRATEGY_NOTE, UserError


class _Program(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click exits quietly
        except OSError as error:
            if STRATEGY_NOTE in getattr(error, "__notes__", ()):
                raise
            raise click.ClickException(f"{error}. Check the path, its permissions and the free space.") from None


def _parse_settings(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE, as in lr=1e-4.")
        if settings.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice, with different values. Keep one.")
    return settings


data_option = click.option(
    "--data",
    multiple=True,
    metavar="PATH|builtin",
    help="A folder or an official zip; repeat it for several. Default: the prepared data, else builtin.",
)
device_option = click.option(
    "--device", default="auto", show_default=True, metavar="D", help="auto, cpu, cuda, cuda:N or mps."
)
name_argument = click.argument("name", required=False, metavar="[gqa|clevr|cogent]")
settings_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="Change a setting; repeat it for several. `list` shows them all.",
)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(colorfast.__version__, prog_name="colorfast")
def main() -> None:
    """Does a model keep what it learned, and recombine it, as its data shifts?"""
    # The hub's notices about tokens and retries, and timm's about files, only repeat our own errors.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("timm").setLevel(logging.CRITICAL)


@main.command()
@click.option(
    "--scenario",
    required=True,
    metavar="NAME",
    help="gqa-nonstationary, gqa-stationary, cogent, clevr or clevr-to-cogent.",
)
@click.option(
    "--strategy",
    required=True,
    metavar="SPEC",
    help="A name from `list`, file.py:Class, package.module:Class, or several joined by +.",
)
@click.option(
    "--model", metavar="NAME", help="On GQA, resnet34 (the default) or any timm name; else smac (the default) or mac."
)
@data_option
@click.option("--seed", default=0, show_default=True, help="Sets the stream's order and the initial weights.")
@settings_option
@device_option
@click.option("--out", default="runs", show_default=True, metavar="DIR", help="Where run folders go.")
def run(**options: Any) -> None:
    """Train and test one strategy. The same command again resumes it."""
    from colorfast.reports.text import run_table

    click.echo("\n" + run_table(colorfast.run(**options)))


@main.command("list")
@click.option("--strategy", "strategies", multiple=True, metavar="SPEC", help="Show only this strategy.")
def list_components(strategies: Sequence[str]) -> None:
    """Show scenarios, strategies and models, with their settings."""
    from colorfast.reports.text import components_table

    click.echo(components_table(colorfast.list_components(*strategies)))


@main.group("data")
def data_commands() -> None:
    """Prepare and inspect data."""


@data_commands.command()
@name_argument
@data_option
@settings_option
@device_option
def prepare(**options: Any) -> None:
    """Decode the images or extract their features once, and make this data the default."""
    from colorfast.reports.text import data_line

    for name, prepared in colorfast.prepare_data(**options).items():
        stores = "".join(f"Store: {folder}\n" for folder in prepared["stores"])
        click.echo(f"{data_line(prepared)}\n{stores}Commands without --data use this as {name}.")


@data_commands.command()
@name_argument
@data_option
@settings_option
def info(**options: Any) -> None:
    """Show what the data holds, how it is split, and what is left out and why."""
    from colorfast.reports.text import data_table

    click.echo("\n\n".join(data_table(*item) for item in colorfast.data_info(**options).items()))


if __name__ == "__main__":
    main()
