"""Vega-Lite, which draws every chart: as a script for the page, and here for files. Both come from vl-convert."""

import gzip
import os
import subprocess
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from colorfast.errors import UserError
from colorfast.home import home

# In a process of its own, since the bundler takes 150 MB and leaves threads behind, and a run may follow the report.
_BUNDLE = """
import gzip, sys, vl_convert
script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
sys.stdout.buffer.write(gzip.compress(script.encode(), mtime=0))
"""


@cache
def compressed_script() -> bytes:
    """Vega, Vega-Lite and Vega-Embed, in gzip. Bundling them takes seconds, so the result is kept for later reports."""
    path = home() / "report" / f"vega-embed-{version('vl-convert-python')}.js.gz"
    with suppress(OSError, EOFError, zlib.error):
        script = path.read_bytes()
        if gzip.decompress(script):  # which verifies its checksum
            return script
    done = subprocess.run([sys.executable, "-P", "-c", _BUNDLE], capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"The report's chart library failed to load ({reason}). Reinstall vl-convert-python.")
    with suppress(OSError):  # a report can do without the cache
        _keep(path, done.stdout)
    return done.stdout


def drawn(spec: Mapping[str, Any], figure_format: str) -> bytes:
    """A chart as `svg` or `pdf`."""
    import vl_convert  # only exports need it

    if figure_format == "pdf":
        return vl_convert.vegalite_to_pdf(dict(spec), allowed_base_urls=[])
    return vl_convert.vegalite_to_svg(dict(spec), allowed_base_urls=[]).encode()


def _keep(path: Path, content: bytes) -> None:
    """Several runs may end at once, so each writes a file of its own first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        unfinished.write_bytes(content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
