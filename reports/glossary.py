"""The definitions that end each comparison in a report."""

from collections import defaultdict

from colorfast.reports.comparison import Comparison

_COMMON = {
    "± (95% interval)": "t × s / √n over n seeds, by Student's t. It covers the seeds' noise, not the test set's size.",
    "p, corrected": "A two-sided t-test on differences paired by seed, with Holm's correction over all pairs of "
    "strategies, separately for each metric. A difference is distinguishable from noise if this is under 0.05.",
    "Training, s": "Wall time of the strategy's training, without evaluation and checkpoints.",
    "Stored, MB": "The stored examples, and the tensors that the strategy keeps beside the model and its optimiser.",
}


def glossary(comparison: Comparison) -> list[tuple[str, str]]:
    """Terms and their definitions. Metrics with the same formula share an item."""
    description = comparison.description
    shown = {*comparison.compared, *description.summary, *description.details}
    titles_of = defaultdict(list)
    for name, metric in description.metrics.items():
        if name in shown:
            titles_of[metric.formula].append(metric.title)
    metrics = [("; ".join(titles), formula) for formula, titles in titles_of.items()]
    baselines = [(f"blind: {name}", meaning) for name, meaning in description.baselines.items()]
    return [*metrics, *baselines, *_COMMON.items()]
