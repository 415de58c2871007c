"""What a worker does first. Nothing here imports a numerical library, as those read their limits on loading."""

import os


def limit_threads(count: int) -> None:
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(count)))
