"""The definition of each figure in a report. `metrics.py` computes them."""

_COMMON = {
    "± (95% interval)": "t × s / √n over n seeds, by Student's t. It covers the seeds' noise, not the test set's size.",
    "p, corrected": "A two-sided t-test on differences paired by seed, with Holm's correction over all pairs of "
    "strategies, separately for each metric. A difference is distinguishable from noise if this is under 0.05.",
    "Training, s": "Wall time of the strategy's training, without evaluation and checkpoints.",
    "Stored, MB": "The stored examples, and the tensors that the strategy keeps beside the model and its optimiser.",
}
_STREAM = {
    "Seen, novel combinations, novel objects": "correct / total on that test set, for the final model.",
    "Seen, balanced": "The mean over colours of correct / total.",
    "Anytime": "The mean over evaluation points of the seen accuracy on the objects that have begun to arrive.",
    "Forgetting": "mean over j < T of (max over t ≥ t(j) of a(j, t)) − a(j, end), where a(j, t) is the seen accuracy "
    "on object j at point t, and t(j) is when it was learned. More evaluation points bias it upward.",
    "BWT": "mean over j < T of a(j, end) − a(j, t(j)).",
    "FWT": "mean over j > 1 of a(j, t(j − 1)) − a(j, 0).",
    "Blind baselines": "The commonest colour in training, overall or for the object. Neither sees the image.",
}
_PHASES = {
    "Before, after": "correct / total at the end of the first phase, and of the second.",
    "Mean after": "The mean of the test sets' accuracies after the second phase.",
    "Zero-shot gap": "A before − B before.",
    "Gain on B": "B after − B before.",
    "Forgetting": "A before − A after.",
    "Novel pairs": "Questions whose program touches a pair of shape and colour that no first-phase image holds.",
    "Blind baseline": "Softmax regression on a question's words and word pairs. It sees no image.",
}


def formulas(family: str) -> dict[str, str]:
    return (_STREAM if family == "stream" else _PHASES) | _COMMON
