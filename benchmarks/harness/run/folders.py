"""Where runs and caches live, and when one that is there may be reused."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import Timeout

from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.code_digest import text_digest
from colorfast.errors import UserError
from colorfast.reports import record
from colorfast.storage import atomic_file, build_once, exists, locked

_INPUTS = "inputs.json"
_MOST_NAMED_CHANGES = 5


def folder_name(parts: Sequence[str]) -> str:
    return "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", part[:60]) for part in parts)


def identity_of(plan: Plan, data_fingerprint: str, split_fingerprint: str) -> dict[str, Any]:
    """All that is known of a run before it starts. Its `inputs` are added as it reads them."""
    code = plan.experiment.code_digests
    digest = text_digest(
        repr([plan.titles, code, plan.compared_settings, plan.seed, data_fingerprint, split_fingerprint])
    )
    return {"digest": digest, "code": code, "settings": plan.compared_settings, "inputs": {}}


def run_folder(out: Path, plan: Plan, header: Mapping[str, Any], inputs: InputLog) -> Path:
    """The finished run that read what there is to read now. Without one, the first folder that is free for it."""
    name = f"{_name_pattern(plan, header, f'seed{plan.seed}')}-{header['identity']['digest'][:10]}"
    free = None
    for number in count(1):
        folder = out / (name if number == 1 else f"{name}-{number}")
        earlier = record.load_header(folder)
        if earlier is None:
            break
        if not inputs.changed(earlier["identity"]["inputs"]):
            if record.is_finished(folder):
                return folder
            free = free or folder
    return free or folder


def changes_since_earlier(folder: Path, plan: Plan, header: Mapping[str, Any], inputs: InputLog) -> str | None:
    """What parts this run from the latest one with the same settings, whatever its seed."""
    others = [other for other in folder.parent.glob(f"{_name_pattern(plan, header, 'seed*')}-*") if other != folder]
    with suppress(OSError, ValueError):  # there is none, or it cannot be read
        same_seed = [other for other in others if f"_seed{plan.seed}_" in other.name]
        latest = max(same_seed or others, key=lambda other: other.stat().st_mtime_ns)
        if not (earlier := record.load_header(latest)):
            return None
        before, now = earlier["identity"]["code"], header["identity"]["code"]
        changes = sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))
        changes += inputs.changed(earlier["identity"]["inputs"])
        data_before = (earlier["data"]["fingerprint"], earlier["split_fingerprint"])
        is_comparable = same_seed or plan.experiment.scenario.kind.has_fixed_split
        if is_comparable and data_before != (header["data"]["fingerprint"], header["split_fingerprint"]):
            changes.append("the data")
        before, now = earlier["identity"]["settings"], header["identity"]["settings"]
        changes += [
            f"the file of the setting {name}" for name in now if json.dumps(before.get(name)) != json.dumps(now[name])
        ]
        if len(changes) > _MOST_NAMED_CHANGES:
            changes[_MOST_NAMED_CHANGES:] = [f"{len(changes) - _MOST_NAMED_CHANGES} more"]
        if changes:
            return f"This is a new experiment beside {latest.name}, because of a change in: {', '.join(changes)}."
    return None


@contextmanager
def claim(folder: Path, wait: bool) -> Iterator[None]:
    """Keep other processes out of the run's folder, and leave none behind if nothing was saved in it."""
    lock_file = folder / record.LOCK
    with ExitStack() as stack:
        while True:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(lock_file, wait=False))
                break
            except Timeout:
                if not wait:
                    raise UserError(
                        f"Another process is running {folder}. Wait for it, or choose another --out."
                    ) from None
                time.sleep(1)
        try:
            yield
        finally:
            stack.close()
            if record.is_finished(folder) or not exists(folder / record.START):  # or another may be resuming already
                lock_file.unlink(missing_ok=True)
                with suppress(OSError):
                    folder.rmdir()  # succeeds only if it is empty


def cached_folder(
    context: RunContext, folder: Path, fill: Callable[[RunContext, Path], None], code: Mapping[str, str]
) -> Path:
    """`folder`, filled unless it is there. If the user's code read other inputs for it, a numbered one beside it."""

    def fill_and_record(unfinished: Path) -> None:
        with context.inputs.nested() as inputs:
            fill(replace(context, inputs=inputs), unfinished)
        with atomic_file(unfinished / _INPUTS) as file:
            file.write(json.dumps(inputs.digests).encode())

    for number in count(1):
        candidate = folder if number == 1 else folder.with_name(f"{folder.name}-{number}")
        is_new = not exists(candidate)
        build_once(candidate, fill_and_record, made_by=code, resumable=True, progress=context.progress)
        recorded = json.loads((candidate / _INPUTS).read_bytes())
        if is_new or not context.inputs.changed(recorded):
            break
    context.inputs.digests.update(recorded)
    return candidate


def _name_pattern(plan: Plan, header: Mapping[str, Any], seed: str) -> str:
    """Equal for runs with the same settings, apart from the content of the files that those name."""
    settings = {
        name: value for name, value in plan.compared_settings.items() if not plan.declarations[name].compared_as
    }
    start = folder_name([*plan.titles.values(), header["data"]["name"]])
    kinds = [value if plan.settings[name] == value else "file" for name, value in plan.compared_settings.items()]
    return f"{start}_{seed}_{text_digest(repr([settings, kinds]))[:6]}"
