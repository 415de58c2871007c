import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.scenarios.calibration import area_under, calibrated_curve
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from support import quick_run, weights_of

TRAINED = {0: [0, 1], 1: [1, 2], 2: [0, 1, 2]}  # each object's labels. Label 3 never comes


@given(st.integers(0, 10**6))
def test_the_curve_and_its_area_are_those_of_trying_every_bias(seed):
    random = np.random.default_rng(seed)
    seen = [(item, label) for item in TRAINED for label in TRAINED[item]]
    objects, labels = np.array(4 * seen + 5 * [(0, 2), (1, 0)]).T
    sets = {"novel_combination": np.arange(28, 38), "seen": np.arange(7, 28)}
    examples = Examples.from_arrays(np.zeros((38, 1)), labels, label_names="abcd", groups=objects)
    logits = random.normal(size=(38, 4)) + np.eye(4)[labels]
    data = ScenarioData(examples=examples, experiences=[np.arange(7)], test_sets=sets)
    curve = calibrated_curve(logits[np.concatenate(list(sets.values()))], data)

    def accuracies(bias):
        shifts = [[0 if label in TRAINED[item] else bias for label in range(3)] for item in objects]
        is_right = (logits[:, :3] + shifts).argmax(axis=1) == labels
        return [is_right[sets[name]].mean() for name in ("seen", "novel_combination")]

    tried = np.array([accuracies(max(bias, -99) + 1e-9) for bias in curve["bias"]])
    assert curve[["seen", "novel_combination"]].to_numpy() == pytest.approx(tried)
    assert tried[-1] == pytest.approx(accuracies(99))
    assert area_under(curve) == pytest.approx(np.diff(tried[:, 1]) @ tried[1:, 0])


def test_a_run_has_the_harmonic_mean_the_curve_and_on_request_the_stability_gap(world, tmp_path):
    plain = quick_run(world, "naive", tmp_path, batch_size=4, lr=0.02, objects=6)
    seen, novel = plain.metrics["seen"], plain.metrics["novel_combination"]
    assert plain.metrics["harmonic_mean"] == pytest.approx(2 * seen * novel / (seen + novel))
    assert plain.metrics["calibrated_area"] == pytest.approx(area_under(plain.calibrated_curve))
    assert plain.metrics["stability_gap"] is None
    photographs = plain.predictions.groupby("photograph")["example"].agg(lambda ids: {i.split("/")[0] for i in ids})
    assert sorted(map(len, photographs)) == [1] * len(set().union(*photographs))

    watched = quick_run(world, "naive", tmp_path, batch_size=4, lr=0.02, objects=6, switch_steps=2)
    dense = quick_run(world, "naive", tmp_path, batch_size=4, lr=0.02, objects=6, eval_points=1000)
    assert weights_of(watched) == weights_of(plain) and watched.metrics["forgetting"] == plain.metrics["forgetting"]
    counts = dense.counts.query("predictor == 'model' and test_set == 'seen'")
    learned, falls = counts.query("occasion == 'after'"), []
    for switch in sorted(set(watched.counts.query("occasion == 'before switch'")["position"])):
        earlier = counts[counts["group"].isin(learned.query(f"position <= {switch}")["group"])]
        sums = earlier.query(f"occasion == 'curve' and position >= {switch}").groupby("position").sum(numeric_only=True)
        end = learned.query(f"position > {switch}")["position"].min()
        accuracy = (sums["correct"] / sums["total"]).loc[:end].to_numpy()[:3]
        falls.append(accuracy[0] - accuracy.min())
    assert watched.metrics["stability_gap"] == pytest.approx(np.mean(falls)) and np.mean(falls) > 0
