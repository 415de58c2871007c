"""Progress bars."""

import logging
import os
import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None, unit: str, *, done: int = 0, shown: bool = True) -> tqdm:
    """A bar with the time left, on stderr. It writes to a log file only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not shown,
        mininterval=interval,
        maxinterval=60,
        smoothing=0,  # the mean rate so far, which counts the pauses for evaluation
    )


def quieten_libraries() -> None:
    """Their notices about tokens, retries, files and shutting down only repeat or follow our own errors."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for name in ("huggingface_hub", "opentelemetry", "timm"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
