"""Errors that the user can cure."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import walk_tb

OVER_BUDGET = "The strategy does not fit"  # how the message of an `OverBudget` starts


class UserError(Exception):
    """Bad input. The message names the cause and the cure, and the CLI shows it without a traceback."""


class Diverged(UserError):
    """The loss or the outputs became NaN or infinite."""


class OverBudget(UserError):
    """The strategy keeps more than `budget_mb`."""


class NoRoom(UserError):
    """The disk is too full. What is stored so far is still good."""


class Interrupted(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP, whose number is its argument."""


def unknown_name(kind: str, name: str, known: Collection[str], cure: str | None = None) -> UserError:
    """The error for a name that is not in `known`, with the nearest one as a suggestion."""
    nearest = get_close_matches(name.lower(), known, n=1)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    cure = cure or f"Choose from: {', '.join(sorted(known))}."
    return UserError(f"Unknown {kind} {name!r}.{suggestion} {cure}")


USER_CODE_NOTE = "The error above arose in your own code."


@contextmanager
def blaming_user_code(files: Collection[str]) -> Iterator[None]:
    """Mark an exception that passed through one of `files`, so that the CLI shows its traceback whatever its type."""
    try:
        yield
    except Exception as error:
        is_from_user = any(frame.f_code.co_filename in files for frame, _ in walk_tb(error.__traceback__))
        is_marked = USER_CODE_NOTE in getattr(error, "__notes__", ())
        if is_from_user and not is_marked and not isinstance(error, UserError):
            error.add_note(USER_CODE_NOTE)
        raise
