"""Ending a process without freeing the libraries' objects, which takes two seconds."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn


def exit_at_once(status: int) -> NoReturn:
    """Exit handlers run, and files that the user's code left open are flushed, as at a normal exit."""
    atexit._run_exitfuncs()
    files = [
        item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    ]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # it is closed
            file.flush()
    os._exit(status)
