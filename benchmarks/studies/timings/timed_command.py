"""The command line, which also prints its seconds since the libraries loaded."""

import sys
from time import perf_counter

import click

from colorfast.cli import _WHOLE_PROGRAM, load, main
from colorfast.process import exit_at_once

if __name__ == "__main__":
    with click.Context(main, obj=_WHOLE_PROGRAM):
        load("run")
    started = perf_counter()
    main.main(sys.argv[1:], obj=_WHOLE_PROGRAM, standalone_mode=False)
    print(perf_counter() - started)
    exit_at_once(0)
