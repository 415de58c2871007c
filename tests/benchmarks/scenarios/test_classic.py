import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import rotate

import colorfast
from classic_files import write_cifar, write_mnist
from colorfast.errors import UserError
from colorfast.seeding import generator

COUNT = 260  # images, of which the first 200 are for training


@pytest.fixture(scope="module")
def mnist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mnist")
    return folder, *write_mnist(folder)


def load(mnist, name, seed=0, **settings):
    return colorfast.build_scenario(name, data=mnist[0], seed=seed, settings=settings, progress=False)


def run(name, strategy, data, out, **settings):
    return colorfast.run(name, strategy, data=data, out=out, settings=settings, progress=False, report=False)


def pixels(scenario, rows):
    return (255 * scenario.examples.inputs(np.asarray(rows), torch.device("cpu"))[:, 0]).round().numpy()


def test_split_mnist_teaches_pairs_of_digits_in_order_unless_they_are_drawn(mnist):
    def digits(**settings):
        return [sorted(set(mnist[2][rows])) for rows in load(mnist, "split-mnist", **settings).experiences]

    assert digits(seed=1) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    assert digits(seed=1, class_order="drawn") != digits(seed=2, class_order="drawn")
    assert min(map(len, digits(order="shuffled"))) > 5


def test_each_task_permutes_all_images_alike_and_the_seed_draws_the_permutations(mnist):
    scenario, (_, images, labels) = load(mnist, "permuted-mnist"), mnist
    assert [sorted(rows - task * COUNT) for task, rows in enumerate(scenario.experiences)] == [list(range(200))] * 20
    assert len(scenario.test_sets["test"]) == 20 * 60 and (scenario.test_sets["test"] % COUNT >= 200).all()
    assert np.array_equal(scenario.examples.labels[7 * COUNT : 8 * COUNT], labels)

    first, second = (pixels(scenario, task * COUNT + np.arange(COUNT)).reshape(COUNT, -1) for task in (0, 1))
    for permuted in (first, second):  # a pixel's values over all the images identify it
        assert sorted(permuted.T.tolist()) == sorted(images.reshape(COUNT, -1).T.tolist())
    assert not np.array_equal(first, second) and not np.array_equal(first, images.reshape(COUNT, -1))
    assert load(mnist, "permuted-mnist", seed=1).data["fingerprint"] != scenario.data["fingerprint"]


def test_a_batch_from_many_tasks_is_rotated_as_torchvision_rotates(mnist):
    scenario = load(mnist, "rotated-mnist", seed=4)
    angles = generator(4, "pixel maps").uniform(0, 180, size=20)
    rows = np.random.default_rng(0).integers(20 * COUNT, size=200)
    expected = [rotate(Image.fromarray(mnist[1][row % COUNT]), angles[row // COUNT]) for row in rows]
    assert np.array_equal(pixels(scenario, rows), np.stack(expected))


@pytest.mark.parametrize("name", ["split-mnist", "rotated-mnist"])
def test_validation_holds_training_images_out_of_every_task(mnist, name):
    scenario = load(mnist, name, evaluate_on="validation")
    trained, held_out = set(np.concatenate(scenario.experiences) % COUNT), set(scenario.test_sets["validation"] % COUNT)
    assert list(scenario.test_sets) == ["validation"] and len(held_out) == 20
    assert not trained & held_out and trained | held_out == set(range(200))


@pytest.mark.parametrize(("strategy", "curve_examples"), [("naive", 30), ("offline", 100)])
def test_the_mean_over_tasks_and_the_baseline_follow_from_the_predictions(mnist, tmp_path, strategy, curve_examples):
    done = run("split-mnist", strategy, mnist[0], tmp_path, curve_examples=curve_examples, epochs=1, lr=0.01)
    labels, predicted = (done.predictions[column].astype(int) for column in ("label", "predicted"))
    assert done.metrics["task_average"] == pytest.approx((labels == predicted).groupby(labels // 2).mean().mean())
    assert done.metrics["task_average"] != pytest.approx(done.metrics["test"])
    assert done.result["baselines"]["commonest digit"]["test"] == pytest.approx((labels == 0).mean())
    assert done.predictions["example"][3] == "test/3"


def test_seeds_with_different_rotations_have_different_data_but_one_task(mnist, tmp_path):
    options = {"data": mnist[0], "out": tmp_path, "settings": {"experiences": 2}, "progress": False, "report": False}
    runs = [colorfast.run("rotated-mnist", "er", seed=seed, **options) for seed in (0, 1)]
    assert runs[0].result["data"]["fingerprint"] != runs[1].result["data"]["fingerprint"]
    assert runs[0].result["task_fingerprint"] == runs[1].result["task_fingerprint"] is not None
    assert runs[0].predictions["example"][61] == "task 2/test/1"
    with pytest.raises(UserError, match="Only mac and smac"):
        colorfast.attention(runs[0], "task 1/test/0")


def test_cifar_trains_the_slim_resnet_with_replay_and_augmentation(tmp_path, monkeypatch):
    write_cifar(tmp_path / "data", 10, monkeypatch)
    done = run("split-cifar10", "er", tmp_path / "data", tmp_path / "runs", width=4, augment="flip+crop", eval_points=1)
    assert done.result["model"] == "slim-resnet18" and done.result["sizes"] == {
        "train": 50,
        "experiences": 5,
        "test": 10,
    }
    assert not done.result["ineffective"]
