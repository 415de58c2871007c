"""Which runs may be ranked together, and which of those are seeds of one row."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from hashlib import sha256
from typing import Any

from colorfast.reports.collection import Attempt, Failure, Problem
from colorfast.reports.entry import Entry
from colorfast.reports.summary import Summary


def split_by_task(attempts: Iterable[Attempt]) -> list[list[Attempt]]:
    """Groups in which runs with the same seed were trained and tested on the same examples."""
    oldest_first = sorted(attempts, key=_age)
    return [group for task in _grouped(oldest_first, _task_key) for group in _split_by_examples(task)]


def task_digest(attempts: Iterable[Attempt]) -> str:
    """Tells one group of `split_by_task` from any other, and stays the same when later runs join it."""
    oldest = min(attempts, key=_age)
    return sha256(json.dumps([_task_key(oldest), _examples_key(oldest.header)]).encode()).hexdigest()[:6]


def pool_seeds(attempts: Iterable[Attempt]) -> tuple[list[Entry], list[Problem]]:
    """The rows of one task, and the finished runs that are left out as copies of others."""
    entries: list[Entry] = []
    copies = []
    for experiment in _grouped(attempts, _experiment_key):
        rows: list[Entry] = []
        for summary in sorted((run for run in experiment if isinstance(run, Summary)), key=lambda run: run.seed):
            if original := _add_finished(rows, summary):
                copies.append(Problem(str(summary.folder), f"It is the same run as {original.folder}, counted once."))
        failures = [run for run in reversed(experiment) if isinstance(run, Failure)]  # the latest reason is kept
        for failure in sorted(failures, key=lambda run: run.seed):
            _add_failure(rows, failure)
        entries += rows
    return entries, copies


def _add_finished(rows: list[Entry], summary: Summary) -> Summary | None:
    """Returns the run that this one is a copy of, if any."""
    fitting = [row for row in rows if _inputs_fit(row, summary)]
    for row in fitting:
        if summary.seed in row.finished:
            return row.finished[summary.seed]
    _join(rows, fitting, summary).finished[summary.seed] = summary
    return None


def _add_failure(rows: list[Entry], failure: Failure) -> None:
    """A killed run's inputs are unknown, so it may fit several rows. It is dropped only if all have its seed."""
    fitting = [row for row in rows if _inputs_fit(row, failure)]
    lacking = [row for row in fitting if failure.seed not in row.finished]
    if lacking or not fitting:
        _join(rows, lacking, failure).failed.setdefault(failure.seed, failure)


def _join(rows: list[Entry], fitting: list[Entry], attempt: Attempt) -> Entry:
    """The first of the `fitting` rows, or else a new one."""
    if not fitting:
        rows.append(Entry())
    row = fitting[0] if fitting else rows[-1]
    row.inputs |= _inputs(attempt)
    return row


def _inputs_fit(row: Entry, attempt: Attempt) -> bool:
    return all(row.inputs.get(name, digest) == digest for name, digest in _inputs(attempt).items())


def _inputs(attempt: Attempt) -> Mapping[str, str]:
    return attempt.header["identity"].get("inputs", {})


def _split_by_examples(attempts: list[Attempt]) -> list[list[Attempt]]:
    """Where the data or the split may depend on the seed, only two runs of one seed can show that it changed.

    Runs on the same examples go together first, then runs on the same data, and then the others in order of time.
    """
    same_examples = _grouped(attempts, lambda attempt: _examples_key(attempt.header))
    by_data = _grouped(same_examples, lambda group: group[0].header["data"]["fingerprint"])
    return _merged([group for same_data in by_data for group in _merged(same_data)])


def _merged(groups: Iterable[list[Attempt]]) -> list[list[Attempt]]:
    """Each group joins the first earlier one with which it has no seed in common."""
    merged: list[list[Attempt]] = []
    for group in groups:
        seeds = {attempt.seed for attempt in group}
        for earlier in merged:
            if seeds.isdisjoint(attempt.seed for attempt in earlier):
                earlier.extend(group)
                break
        else:
            merged.append(list(group))
    return merged


def _task_key(attempt: Attempt) -> str:
    header = attempt.header
    examples = header["task_fingerprint"] or [header["data"]["name"], *_examples_key(header)]
    measure = [header["evaluated_on"], header["description"]["headline"]]
    return json.dumps([header["scenario"], examples, measure, float(header["settings"].get("stream_share", 1))])


def _examples_key(header: Mapping[str, Any]) -> tuple[str, str]:
    return header["data"]["fingerprint"], header["split_fingerprint"]


def _experiment_key(attempt: Attempt) -> str:
    header, identity = attempt.header, attempt.header["identity"]
    return json.dumps([header["strategy"], header["model"], identity["settings"], identity["code"]], sort_keys=True)


def _age(attempt: Attempt) -> tuple[bool, str]:
    """Finished runs first, and then by time."""
    has_failed = isinstance(attempt, Failure)
    return has_failed, str(attempt.header.get("time" if has_failed else "finished", ""))


def _grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
