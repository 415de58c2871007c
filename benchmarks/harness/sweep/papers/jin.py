"""Colours of GQA's objects, learned from a stream."""

from colorfast.benchmarks.harness.sweep.papers.recipe import Recipe, Row

SORTED, SHUFFLED = "gqa-nonstationary", "gqa-stationary"


def _table_1(label: str, strategy: str, features: str, published: float, **settings: object) -> Row:
    chosen = {"features": features, **settings}
    needs = "glove" if "GloVe" in label else None
    return Row(f"{label}, {features} features", SORTED, strategy, "seen", published, None, chosen, needs)


_GQA_PAPER = "Jin, Visually Grounded Concept Learning from Streaming Data"
RECIPES = {
    "gqa-curves": Recipe(
        f"Figures 2 and 3 of {_GQA_PAPER}",
        [
            Row(f"{strategy}, {order}", scenario, strategy, "seen")
            for scenario, order in ((SORTED, "sorted by object"), (SHUFFLED, "shuffled"))
            for strategy in ("naive", "er", "agem", "offline")
        ],
    ),
    "gqa-memory": Recipe(
        f"Figure 5 of {_GQA_PAPER}",
        [
            Row("No memory", SORTED, "naive", "seen"),
            *(Row(f"ER, {size:,} stored", SORTED, "er", "seen", settings={"memory": size}) for size in (20, 100, 500)),
        ],
    ),
    "gqa-hypernet": Recipe(
        f"Table 1 of {_GQA_PAPER}",
        [
            _table_1("ER", "er", "offline", 0.657),
            _table_1("Hypernetwork", "hypernet", "imagenet", 0.320),
            _table_1("Hypernetwork", "hypernet", "offline", 0.556),
            _table_1("Hypernetwork with GloVe", "hypernet", "imagenet", 0.301),
            _table_1("Hypernetwork with GloVe", "hypernet", "offline", 0.532),
            _table_1("Hypernetwork without regularisation", "hypernet", "offline", 0.516, beta=0),
            _table_1("Offline", "offline", "offline", 0.730),
        ],
    ),
}
