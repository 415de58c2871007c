"""The options that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import click


def parse_settings(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE, as in lr=1e-4.")
        if settings.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice, with different values. Keep one.")
    return settings


def _parse_grid(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> dict[str, list[str]]:
    """Commas separate the values to try, except inside brackets."""
    grid = {}
    for name, text in parse_settings(context, option, pairs).items():
        depths = accumulate((character in "([") - (character in ")]") for character in text)
        cuts = [index for index, depth in enumerate(depths) if text[index] == "," and not depth]
        grid[name] = [text[start + 1 : end].strip() for start, end in pairwise([-1, *cuts, len(text)])]
    return grid


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def _only_one(context: click.Context, option: click.Parameter, values: Sequence[str]) -> str | None:
    """Click would keep the last of several values, and drop the others without a word."""
    if len(set(values)) > 1:
        raise click.BadParameter(f"it is given {len(values)} times, and takes one value. Use one command for each.")
    return values[0] if values else None


def single_option(*names: str, default: object = None, **options: Any) -> Callable[[Any], Any]:
    defaults: dict[str, Any] = {} if default is None else {"default": [default], "show_default": str(default)}
    return click.option(*names, multiple=True, callback=_only_one, **defaults, **options)


SPEC = "A name from `list`, file.py:Name or package.module:Name."
STRATEGY_SPEC = f"{SPEC} Join several by +."
scenario_option = single_option("--scenario", metavar="SPEC", help=SPEC)
model_option = single_option("--model", metavar="SPEC", help=f"{SPEC} Or any timm name. Default: the scenario's.")
data_option = click.option(
    "--data",
    multiple=True,
    metavar="PATH|builtin",
    help="A folder, a zip or a table; repeat it for several. Default: the prepared data, else builtin.",
)
device_option = single_option("--device", default="auto", metavar="D", help="auto, cpu, cuda, cuda:N or mps.")
out_option = single_option("--out", default="runs", metavar="DIR", help="Where run folders go.")
config_option = single_option("--config", metavar="FILE", help="A TOML file with these options. Those given here win.")
tracker_options = _options(
    click.option("--tensorboard", is_flag=True, help="Write the curves for TensorBoard, into the run's folder."),
    single_option("--wandb", metavar="PROJECT", help="Send the curves to this Weights & Biases project."),
)
trials_option = single_option("--trials", default=8, type=int, metavar="N", help="Settings tried for each strategy.")
trust_option = click.option("--trust", is_flag=True, help="Load a folder that someone else made, and so run its code.")
table_option = single_option("--out", metavar="FILE", help="Also write each answer to this CSV file.")
name_argument = click.argument(
    "name", required=False, metavar="[gqa|clevr|cogent|mnist|cifar10|cifar100|attributes|classes]"
)
settings_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="Change a setting; repeat it for several. `list` shows them all.",
)
grid_options = _options(
    config_option,
    scenario_option,
    click.option("--strategy", "strategies", multiple=True, metavar="SPEC", help=f"{STRATEGY_SPEC} Repeat it."),
    model_option,
    data_option,
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=A,B,C",
        callback=_parse_grid,
        help="The values to try, for the strategies that have the setting; repeat it for several.",
    ),
)
resource_options = _options(
    device_option,
    single_option("--workers", type=int, metavar="N", help="Runs at once. Default: one to a GPU, or to a core."),
    single_option("--threads", type=int, metavar="N", help="For each run. Default: the cores shared out; on Ray, 1."),
    single_option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto or HOST:6379."),
    tracker_options,
    click.option("--dry-run", is_flag=True, help="List the runs, and do none."),
    out_option,
)


def seeds_option(default: int) -> Callable[[Any], Any]:
    return single_option("--seeds", default=default, type=int, metavar="N", help="Use seeds 0 to N - 1.")
