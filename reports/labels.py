"""Short, unique names for the rows of a comparison."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from colorfast.reports.entry import Entry
from colorfast.reports.wording import unique

_DIGEST = re.compile(r"[0-9a-f]{12,}")
_DIGEST_LENGTH = 6


def name_entries(entries: Sequence[Entry]) -> None:
    """By strategy, and by the settings that were given and differ. Anything else is named only to tell two apart."""
    varied = varying(entry.settings for entry in entries)
    for entry in entries:
        given = {"model"}.union(*(attempt.header["given"] for attempt in entry.attempts))
        _add_settings(entry, [name for name in varied if name in given])
    for tell_apart in (_by_release, _by_defaults, _by_file_settings, _by_code_and_inputs):
        for group in _alike(entries):
            tell_apart(group)
    labels = [label_of(entry.strategy, [*entry.label_parts.values(), *entry.caveats]) for entry in entries]
    for entry, label in zip(entries, unique(labels), strict=True):
        entry.label = label


def label_of(strategy: str, parts: Sequence[str]) -> str:
    return f"{strategy} ({', '.join(parts)})" if parts else strategy


def varying(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names that have more than one value, among the mappings that have them."""
    values = defaultdict(set)
    for mapping in mappings:
        for name, value in mapping.items():
            values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that have more than one value, or that some of the mappings lack."""
    names = sorted(set().union(*mappings))
    return varying({name: mapping.get(name) for name in names} for mapping in mappings)


def releases(entry: Entry) -> str:
    return " and ".join(sorted({attempt.header["versions"].get("colorfast", "unknown") for attempt in entry.attempts}))


def distinctions(entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    """By label, the full list that a label abridges: the code in which a strategy's rows differ, and all inputs."""
    listed = {}
    for strategy in {entry.strategy for entry in entries}:
        rows = [entry for entry in entries if entry.strategy == strategy]
        names = differing([row.code for row in rows])
        for row in rows:
            listed[row.label] = {name: row.code[name] for name in names if name in row.code} | row.inputs
    return listed


def _alike(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The groups of rows that would have the same label."""
    groups = defaultdict(list)
    for entry in entries:
        groups[label_of(entry.strategy, list(entry.label_parts.values()))].append(entry)
    return [group for group in groups.values() if len(group) > 1]


def _add_settings(entry: Entry, names: Iterable[str]) -> None:
    for name in names:
        if name in entry.settings and (value := entry.shown_setting(name)) != "":
            entry.label_parts["setting", name] = f"{name}={value}"


def _by_release(group: Sequence[Entry]) -> None:
    if not any(map(_is_ours, differing([entry.code for entry in group]))):
        return
    if len({releases(entry) for entry in group}) > 1:
        for entry in group:
            entry.label_parts["release", ""] = f"colorfast {releases(entry)}"


def _by_defaults(group: Sequence[Entry]) -> None:
    names = differing([entry.settings for entry in group])
    for entry in group:
        _add_settings(entry, names)


def _by_file_settings(group: Sequence[Entry]) -> None:
    """For a setting that names the same path in each row, while the file's content differs."""
    for name in differing([entry.settings for entry in group]):
        for entry in group:
            if ("setting", name) in entry.label_parts:
                content = str(entry.settings[name])
                found = _DIGEST.search(content)
                digest = found[0] if found else sha256(content.encode()).hexdigest()
                entry.label_parts["setting", name] += f" {digest[:_DIGEST_LENGTH]}"


def _by_code_and_inputs(group: Sequence[Entry]) -> None:
    """Name one thing that differs, the user's before ours, and then go on with the rows that are still alike."""
    digests = [entry.code | entry.inputs for entry in group]
    names = differing([entry.code for entry in group]) + varying(entry.inputs for entry in group)
    names = [name for name in names if ("code", name) not in group[0].label_parts]
    if not names:
        return
    name = min(names, key=lambda name: (_is_ours(name), -len({known.get(name) for known in digests})))
    for entry, known in zip(group, digests, strict=True):
        entry.label_parts["code", name] = f"{name} {_short(known[name])}" if name in known else f"without {name}"
    for still_alike in _alike(group):
        _by_code_and_inputs(still_alike)


def _is_ours(name: str) -> bool:
    return name == "colorfast" or name.startswith("colorfast/")


def _short(digest: str) -> str:
    """A version stays whole."""
    return _DIGEST.sub(lambda found: found[0][:_DIGEST_LENGTH], str(digest))
