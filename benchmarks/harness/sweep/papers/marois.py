"""Transfer between the conditions of CLEVR-CoGenT."""

from colorfast.benchmarks.harness.sweep.papers.recipe import Recipe, Row


def _table_2(label: str, scenario: str, metric: str, published: float, model: str = "smac") -> Row:
    strategy = "naive" if scenario == "clevr" else "finetune"
    return Row(label, scenario, strategy, metric, published, model, {"split_by": "question"})


RECIPES = {
    "cogent-table2": Recipe(
        "Table 2 of Marois et al., On transfer learning using a MAC model variant",
        [
            _table_2("(a) MAC: CLEVR, tested on CLEVR", "clevr", "clevr", 0.9617, "mac"),
            _table_2("(b) S-MAC: CLEVR, tested on CLEVR", "clevr", "clevr", 0.9529),
            _table_2("(c) S-MAC: A, tested on A", "cogent", "a_before", 0.9591),
            _table_2("(d) S-MAC: CLEVR, tested on A", "clevr", "a", 0.9547),
            _table_2("(e) S-MAC: CLEVR, tested on B", "clevr", "b", 0.9558),
            _table_2("(f) S-MAC: A, tested on B", "cogent", "b_before", 0.7871),
            _table_2("(g) S-MAC: A then B, tested on A", "cogent", "a_after", 0.9124),
            _table_2("(h) S-MAC: A then B, tested on B", "cogent", "b_after", 0.9455),
            _table_2("(i) S-MAC: CLEVR then B, tested on A", "clevr-to-cogent", "a_after", 0.9211),
            _table_2("(j) S-MAC: CLEVR then B, tested on B", "clevr-to-cogent", "b_after", 0.9295),
        ],
    ),
}
