"""Errors that the user can cure."""

from collections.abc import Collection
from difflib import get_close_matches


class UserError(Exception):
    """Bad input. The message names the cause and the cure, and the CLI shows it without a traceback."""


def unknown_name(kind: str, name: str, known: Collection[str], cure: str | None = None) -> UserError:
    """The error for a name that is not in `known`, with the nearest one as a suggestion."""
    nearest = get_close_matches(name.lower(), known, n=1)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    cure = cure or f"Choose from: {', '.join(sorted(known))}."
    return UserError(f"Unknown {kind} {name!r}.{suggestion} {cure}")
