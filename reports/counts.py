"""Reading accuracy curves from a run's raw counts. The run's metrics are computed by its scenario, not here."""

import pandas as pd

MODEL = "model"  # the `predictor` of counts that are not a blind baseline's
FINAL = "final"  # the `occasion` of the last test of whole sets, if the curves use samples of them
FIRST_PHASE = "first phase"  # the `occasion` of the validation counts of a first phase


def curves(counts: pd.DataFrame) -> pd.DataFrame:
    """The model's accuracy, with a row for each evaluation point and a column for each test set."""
    points = counts[(counts["predictor"] == MODEL) & (counts["occasion"] == "curve")]
    return _accuracy(points, ["position", "test_set"]).unstack()


def first_phase_curve(counts: pd.DataFrame) -> pd.Series:
    """Validation accuracy by the number of first-phase examples trained on."""
    return _accuracy(counts[counts["occasion"] == FIRST_PHASE], ["position"])


def _accuracy(counts: pd.DataFrame, by: list[str]) -> pd.Series:
    sums = counts.groupby(by)[["correct", "total"]].sum()
    return sums["correct"] / sums["total"]
