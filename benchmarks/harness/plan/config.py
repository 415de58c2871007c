"""A TOML file that holds a whole run, sweep, tuning or study."""

import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
import tomli_w

from colorfast.benchmarks.harness.plan.loader import Located
from colorfast.benchmarks.harness.plan.parts import Part
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.errors import UserError, unknown_name
from colorfast.storage import exists

_COMMON: dict[str, Any] = {"scenario": str, "model": str, "data": str | list[str], "device": str, "out": str}
_COMMON |= {"tensorboard": bool, "wandb": str, "settings": dict, "strategy_settings": dict[str, dict]}
_COMMON |= {"strategy": str, "strategies": list[str], "seed": int, "seeds": int | list[int]}
_OF_MANY = {"workers": int, "threads": int, "ray": str}
_KEYS: dict[str, dict[str, Any]] = {
    "run": _COMMON,
    "sweep": _COMMON | _OF_MANY | {"tuned": str},
    "tune": _COMMON | _OF_MANY | {"trials": int, "metric": str},
    "study": _COMMON | _OF_MANY | {"trials": int, "metric": str, "budget_mb": float},
}


def read_config(
    path: str | PathLike[str], command: Literal["run", "sweep", "tune", "study"] = "run", **changes: Any
) -> dict[str, Any]:
    """The arguments for `colorfast.run`, `sweep`, `tune` or `study`. `changes` replace what the file says."""
    config = _read(Path(path).expanduser(), _KEYS[command])
    for one, many in (("strategy", "strategies"), ("seed", "seeds")):
        if one in config and many in config:
            raise UserError(f"{path} has both {one} and {many}. Keep one.")
        if command != "run" and one in config:
            config[many] = [config.pop(one)]
        elif command == "run" and many in config:
            raise UserError(f"{path} has {many}, so it holds several runs. Use `sweep --config`, or write {one}.")

    changed_settings = changes.pop("settings", {})
    for_each = {name: _flat(values) for name, values in config.pop("strategy_settings", {}).items()}
    listed = config.get("strategies") or [config.get("strategy", "")]
    if unlisted := for_each.keys() - listed:
        raise unknown_name("strategy in strategy_settings:", min(unlisted), listed)
    settings = _flat(config.get("settings", {})) | changed_settings
    for_each = {
        name: {key: values[key] for key in values if key not in changed_settings} for name, values in for_each.items()
    }
    config |= changes
    chosen = config.get("strategy" if command == "run" else "strategies")
    if not chosen or "scenario" not in config:
        raise UserError(f"{path} must name a scenario and a strategy. Add them there, or on the command line.")
    if command == "run":
        return config | {"settings": settings | for_each.get(chosen, {})}
    return config | {"settings": settings, "strategy_settings": {n: for_each[n] for n in for_each if n in chosen}}


def config_text(plan: Plan, data_paths: Sequence[str]) -> str:
    """What repeats the run from any folder."""
    experiment = plan.experiment
    scenario, model, *strategies = map(_spec, experiment.parts)
    config: dict[str, Any] = {"scenario": scenario, "model": model, "strategy": "+".join(strategies)}
    config |= {"data": list(data_paths)} if data_paths else {}
    config |= {"seed": plan.seed, "settings": {name: _as_written(plan, name) for name in plan.given}}
    lines = ["# To repeat this run: colorfast run --config THIS_FILE"]
    if names := [part.name for part in experiment.parts if not part.spec]:
        lines = [f"# {', '.join(names)} came from Python, and no file can name it. Pass it to read_config again."]
    return "\n".join([*lines, tomli_w.dumps(config)])


def _read(path: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    if not exists(path) or path.is_dir():
        raise UserError(f"The config file {path} does not exist. Give its path from the current folder.")
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UserError(f'{path} is not TOML in UTF-8 ({error}). Write lines such as strategy = "er".') from None
    for key, value in config.items():
        if key not in keys:
            raise unknown_name(f"key in {path}:", key, keys, f"Put settings under [settings]. Keys: {', '.join(keys)}.")
        try:
            msgspec.convert(value, keys[key])
        except msgspec.ValidationError as error:
            raise UserError(f"In {path}, {key} cannot be {value!r}. {error}.") from None
    return config


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `Net.width = 8` as a table."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def _spec(part: Part) -> str:
    """A file goes by its whole path. A name stays, since runs are called by it."""
    if isinstance(part.choice, Located) and part.choice.spec != part.choice.name and part.choice.place:
        return part.choice.place
    return part.spec or part.name


def _as_written(plan: Plan, name: str) -> object:
    """A list becomes text, or a sweep would take it for values to try. TOML has no None."""
    value = plan.settings[name]
    names_a_file = name in plan.file_settings or plan.compared_settings.get(name, value) != value
    if isinstance(value, str) and names_a_file and exists(Path(value).expanduser()):
        return str(Path(value).expanduser().absolute())
    return value if isinstance(value, bool | int | float | str) else str(value)
