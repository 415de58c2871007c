"""Errors that the user can cure."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import walk_tb


class UserError(Exception):
    """Bad input. The message names the cause and the cure, and the CLI shows it without a traceback."""


class NoRoom(UserError):
    """The disk is too full. What is stored so far is still good."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM, whose number is its argument."""


def unknown_name(kind: str, name: str, known: Collection[str], cure: str | None = None) -> UserError:
    """The error for a name that is not in `known`, with the nearest one as a suggestion."""
    nearest = get_close_matches(name.lower(), known, n=1)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    cure = cure or f"Choose from: {', '.join(sorted(known))}."
    return UserError(f"Unknown {kind} {name!r}.{suggestion} {cure}")


STRATEGY_NOTE = "The error above arose in the strategy's own code."


@contextmanager
def blaming_strategy(files: Collection[str]) -> Iterator[None]:
    """Mark an exception that passed through one of `files`, so that the CLI shows its traceback whatever its type."""
    try:
        yield
    except Exception as error:
        frames = walk_tb(error.__traceback__)
        if not isinstance(error, UserError) and any(frame.f_code.co_filename in files for frame, _ in frames):
            error.add_note(STRATEGY_NOTE)
        raise
