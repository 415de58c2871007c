"""The one-pass MNIST results of the paper that introduced DER++, at the settings that its authors published."""

from colorfast.benchmarks.harness.sweep.papers.recipe import Recipe, Row

_RUNS = 10
_STREAMS = {  # the scenario, its metric, and its batch size
    "Split": ("split-mnist", "task_average", 10),
    "Permuted": ("permuted-mnist", "test", 128),
    "Rotated": ("rotated-mnist", "test", 128),
}
_JOINT_NOTE = "It has the settings of naive, as in the authors' code."


def _row(stream: str, method: str, strategy: str, mean: float, sd: float, note: str = "", **settings: object) -> Row:
    """`mean` and `sd` are in per cent."""
    scenario, metric, batch_size = _STREAMS[stream]
    return Row(
        f"{stream}, {method}",
        scenario,
        strategy,
        metric,
        model="mlp",
        settings={"optimizer": "sgd", "batch_size": batch_size, "epochs": 1, **settings},
        published=mean / 100,
        published_sd=sd / 100,
        published_runs=_RUNS,
        note=note,
    )


def _er(stream: str, memory: int, mean: float, sd: float, lr: float, replay: int) -> Row:
    return _row(stream, f"ER {memory}", "er", mean, sd, memory=memory, lr=lr, replay_size=replay)


def _agem(stream: str, memory: int, mean: float, sd: float, lr: float) -> Row:
    settings = {"memory": memory, "lr": lr, "replay_size": 128, "agem_memory": "per_experience"}
    return _row(stream, f"A-GEM {memory}", "agem", mean, sd, "", **settings)


def _derpp(stream: str, memory: int, mean: float, sd: float, lr: float, replay: int, alpha: float, beta: float) -> Row:
    settings = {"memory": memory, "lr": lr, "replay_size": replay, "der_alpha": alpha, "der_beta": beta}
    return _row(stream, f"DER++ {memory}", "derpp", mean, sd, "", **settings)


RECIPES = {
    "der-mnist": Recipe(
        "the MNIST experiments of Buzzega et al., Dark Experience for General Continual Learning",
        [
            _row("Split", "joint", "offline", 95.57, 0.24, _JOINT_NOTE, lr=0.03),
            _row("Split", "naive", "naive", 19.60, 0.04, lr=0.03),
            _er("Split", 200, 80.43, 1.89, lr=0.01, replay=10),
            _er("Split", 500, 86.12, 1.89, lr=0.1, replay=10),
            _er("Split", 5120, 93.40, 1.29, lr=0.1, replay=10),
            _agem("Split", 200, 45.72, 4.26, lr=0.1),
            _agem("Split", 500, 46.66, 5.85, lr=0.1),
            _agem("Split", 5120, 54.24, 6.49, lr=0.1),
            _derpp("Split", 200, 85.61, 1.40, lr=0.03, replay=128, alpha=0.2, beta=1.0),
            _derpp("Split", 500, 91.00, 1.49, lr=0.03, replay=10, alpha=1.0, beta=0.5),
            _derpp("Split", 5120, 95.30, 1.20, lr=0.1, replay=64, alpha=0.2, beta=0.5),
            _row("Permuted", "joint", "offline", 94.33, 0.17, _JOINT_NOTE, lr=0.2),
            _row("Permuted", "naive", "naive", 40.70, 2.33, lr=0.2),
            _er("Permuted", 200, 72.37, 0.87, lr=0.2, replay=128),
            _er("Permuted", 500, 80.60, 0.86, lr=0.2, replay=128),
            _er("Permuted", 5120, 89.90, 0.13, lr=0.2, replay=128),
            _agem("Permuted", 200, 66.42, 4.00, lr=0.1),
            _agem("Permuted", 500, 67.56, 1.28, lr=0.1),
            _agem("Permuted", 5120, 73.32, 1.12, lr=0.1),
            _derpp("Permuted", 200, 83.58, 0.59, lr=0.1, replay=128, alpha=1.0, beta=1.0),
            _derpp("Permuted", 500, 88.21, 0.39, lr=0.2, replay=128, alpha=1.0, beta=0.5),
            _derpp("Permuted", 5120, 92.26, 0.17, lr=0.2, replay=128, alpha=0.5, beta=1.0),
            _row("Rotated", "joint", "offline", 95.76, 0.04, _JOINT_NOTE, lr=0.2),
            _row("Rotated", "naive", "naive", 67.66, 8.53, lr=0.2),
            _er("Rotated", 200, 85.01, 1.90, lr=0.2, replay=128),
            _er("Rotated", 500, 88.91, 1.44, lr=0.2, replay=128),
            _er("Rotated", 5120, 93.45, 0.56, lr=0.2, replay=128),
            _agem("Rotated", 200, 81.91, 0.76, lr=0.1),
            _agem("Rotated", 500, 80.31, 6.29, lr=0.3),
            _agem("Rotated", 5120, 80.18, 5.52, lr=0.3),
            _derpp("Rotated", 200, 90.43, 1.87, lr=0.1, replay=128, alpha=1.0, beta=0.5),
            _derpp("Rotated", 500, 92.77, 1.05, lr=0.2, replay=128, alpha=0.5, beta=1.0),
            _derpp("Rotated", 5120, 94.65, 0.33, lr=0.2, replay=128, alpha=0.5, beta=0.5),
        ],
    )
}
