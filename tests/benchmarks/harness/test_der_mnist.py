import pandas as pd
import pytest

import colorfast
from classic_files import write_mnist
from colorfast.errors import UserError


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    write_mnist(folder)
    return folder


def planned(data, **options):
    _, done = colorfast.reproduce("der-mnist", data=data, seeds=1, dry_run=True, progress=False, **options)
    return [outcome.plan for outcome in done.outcomes]


def test_every_row_is_one_pass_and_every_setting_of_a_row_reaches_its_run(digits):
    plans = planned(digits)
    assert len({plan.key for plan in plans}) == 33
    assert {(plan.settings["epochs"], plan.settings["optimizer"]) for plan in plans} == {(1, "sgd")}
    [plan] = planned(digits, rows="split der++ 200")
    expected = {"lr": 0.03, "batch_size": 10, "memory": 200, "replay_size": 128, "der_alpha": 0.2, "der_beta": 1}
    assert expected.items() <= plan.settings.items()


def test_rows_are_chosen_by_whole_words(digits):
    plans = planned(digits, rows=["Split, ER", "rotated A-GEM 500"])
    chosen = [(plan.titles["strategy"], plan.settings["memory"]) for plan in plans]
    assert chosen == [("er", 200), ("er", 500), ("er", 5120), ("agem", 500)]
    with pytest.raises(UserError, match="The rows are: Split, joint;"):
        planned(digits, rows="split er 50")


def test_a_setting_that_every_row_fixes_is_refused_and_not_passed_over(digits):
    with pytest.raises(UserError, match="fixes lr"):
        planned(digits, settings={"lr": 0.5})


def test_er_with_500_examples_on_split_mnist_lands_near_the_published_number(real_samples, tmp_path):
    if not (real_samples / "mnist").is_dir():
        pytest.skip("the samples have no MNIST")
    options = {"seeds": 1, "settings": {"eval_points": 1}, "workers": 1, "threads": 1, "device": "cpu"}
    colorfast.reproduce("der-mnist", rows="split er 500", data=real_samples / "mnist", out=tmp_path, **options)
    [row] = pd.read_csv(tmp_path / "der-mnist.csv").to_dict("records")
    assert row["Ours, %"] == pytest.approx(86.12, abs=2 * 1.89)
    assert row["Difference"] == pytest.approx(row["Ours, %"] - 86.12, abs=0.1)
