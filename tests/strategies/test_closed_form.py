"""The classifiers that follow from running sums, against the same classifiers fitted to all the data at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch import nn

from colorfast.errors import UserError
from colorfast.models import Classifier
from colorfast.models.colour_histogram import colour_histogram
from colorfast.models.histogram_probe import HistogramProbe
from colorfast.strategies import NCM, FeCAM, Histogram, RanPAC, Request, Strategy
from support import small_network, train

CLASSES = 25
WIDTH = 12


def network(activation=nn.Softplus):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, WIDTH), activation(), nn.Linear(WIDTH, CLASSES)).double()


def fit(scenario, strategy, *others, model=None, **settings):
    examples = scenario.examples
    in_float64 = replace(examples, inputs=lambda *where: examples.inputs(*where).double())
    model = strategy.adapt(model or network()).double()
    return train(replace(scenario, examples=in_float64), strategy, *others, model=model, **settings)


def data(scenario, rows, features):
    x, y, _ = scenario.examples.batch(rows, torch.device("cpu"))
    return features(x.double()).detach().numpy(), y.numpy()


def stream_and_test(scenario, features):
    return *data(scenario, np.concatenate(scenario.experiences), features), on_test_set(scenario, features)


def on_test_set(scenario, features):
    return data(scenario, scenario.test_sets["seen"], features)[0]


def assert_scores(scenario, trainer, expected, labels):
    """`expected` has a column for each of the labels that have come. The others must never be the answer."""
    logits = on_test_set(scenario, trainer.tested_model())
    assert len(labels) < CLASSES
    np.testing.assert_allclose(logits[:, labels], expected, rtol=1e-6, atol=1e-8)
    assert np.isneginf(np.delete(logits, labels, axis=1)).all()


def test_ncm_scores_the_cosine_with_each_labels_mean(scenario):
    z, y, new = stream_and_test(scenario, network()[:-1])
    means = [z[y == label].mean(0) for label in np.unique(y)]
    assert_scores(scenario, fit(scenario, NCM(), epochs=2), 1 - cdist(new, means, "cosine"), np.unique(y))


@pytest.mark.parametrize("order", ["stream", "reversed", "shuffled"])
@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_streaming_ridge_equals_the_batch_solution_in_any_order(scenario, monkeypatch, order, batch_size):
    monkeypatch.setattr("colorfast.strategies.ranpac._CHUNK", 16)
    rows = np.concatenate(scenario.experiences)
    experiences = {
        "stream": scenario.experiences,
        "reversed": [rows[::-1].copy()],
        "shuffled": np.array_split(np.random.default_rng(0).permutation(rows), 3),
    }[order]
    strategy = RanPAC(random_features=40, ridge=0.003)
    trainer = fit(replace(scenario, experiences=experiences), strategy, batch_size=batch_size)

    projection = strategy.expand.projection.numpy()
    z, y, new = stream_and_test(scenario, network()[:-1])
    h, labels = np.maximum(z @ projection, 0), np.unique(y)
    penalty_rows = np.sqrt(0.003 * (h**2).sum(1).mean()) * np.eye(40)
    targets = np.vstack([y[:, None] == labels, np.zeros((40, len(labels)))])
    weight = np.linalg.lstsq(np.vstack([h, penalty_rows]), targets)[0]
    assert_scores(scenario, trainer, np.maximum(new @ projection, 0) @ weight, labels)


def test_a_test_within_the_stream_gives_acils_recursion_so_far(scenario, monkeypatch):
    monkeypatch.setattr("colorfast.strategies.ranpac._CHUNK", 16)
    strategy, waiting = RanPAC(random_features=40, ridge=0.003), []

    class Check(Strategy):
        def after_training_exp(self, trainer, **kwargs):
            projection = strategy.expand.projection.numpy()
            z, y = data(scenario, np.concatenate(scenario.experiences[: len(waiting) + 1]), network()[:-1])
            h, labels = np.maximum(z @ projection, 0), np.unique(y)
            inverse, weight = np.eye(40) / (0.003 * (h**2).sum(1).mean()), np.zeros((40, len(labels)))
            for row, label in zip(h, y, strict=True):
                inverse -= np.outer(inverse @ row, row @ inverse) / (1 + row @ inverse @ row)
                weight += np.outer(inverse @ row, (labels == label) - row @ weight)
            new = on_test_set(scenario, network()[:-1])
            assert_scores(scenario, trainer, np.maximum(new @ projection, 0) @ weight, labels)
            waiting.append(len(strategy.waiting))

    fit(scenario, strategy, Check())
    assert 0 < max(waiting) < 16


@pytest.mark.parametrize(("labels_are_colours", "channels"), [(True, 8), (False, 16)])
def test_ranpac_pools_an_early_stage_only_for_colours(labels_are_colours, channels):
    strategy = RanPAC()
    strategy.request = Request("", "", {}, [], labels_are_colours=labels_are_colours)
    assert strategy.adapt(Classifier(small_network(), frozen_statistics=True)).last.in_features == channels


def test_a_ridge_too_small_to_count_is_an_error(scenario):
    with pytest.raises(UserError, match="Raise it"):
        fit(scenario, RanPAC(random_features=400, ridge=1e-30)).tested_model()


def shrink(covariance, gamma1, gamma2):
    is_diagonal = np.eye(WIDTH, dtype=bool)
    return covariance + np.where(
        is_diagonal, gamma1 * covariance[is_diagonal].mean(), gamma2 * covariance[~is_diagonal].mean()
    )


@pytest.mark.parametrize(
    ("activation", "settings", "power", "shrunk"),
    [
        (nn.Softplus, {}, 0.5, lambda covariance: shrink(shrink(covariance, 1, 1), 1, 1)),
        (
            nn.Identity,
            {"tukey_power": 1, "gamma": 1, "off_diagonal": 0},
            1,
            lambda covariance: shrink(covariance, 1, 0),
        ),
    ],
)
def test_fecam_scores_each_labels_mahalanobis_distance(scenario, activation, settings, power, shrunk):
    z, y, new = stream_and_test(scenario, network(activation)[:-1])
    points = new**power / np.linalg.norm(new**power, axis=1, keepdims=True)
    scores = []
    for label in np.unique(y):
        examples, correlation = z[y == label], np.eye(WIDTH)
        if len(examples) > 1:
            covariance = shrunk(np.cov((examples**power).T))
            correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        centre = examples.mean(0) ** power
        distances = cdist(points, [centre / np.linalg.norm(centre)], "mahalanobis", VI=np.linalg.inv(correlation))
        scores.append(-(distances[:, 0] ** 2))
    assert 1 in np.bincount(y)
    trainer = fit(scenario, FeCAM(**settings), model=network(activation))
    np.testing.assert_allclose(
        on_test_set(scenario, trainer.tested_model())[:, np.unique(y)], np.transpose(scores), rtol=1e-5
    )


def test_fecam_takes_roots_of_negative_features(scenario):
    trainer = fit(scenario, FeCAM(), model=network(nn.Identity))
    assert np.isfinite(on_test_set(scenario, trainer.tested_model()).max(axis=1)).all()


def test_histogram_is_ridge_regression_with_a_free_intercept(scenario):
    z, y, new = stream_and_test(scenario, colour_histogram)
    centred, targets = z - z.mean(0), y[:, None] == np.unique(y)
    kernel = centred @ centred.T
    dual = np.linalg.solve(kernel + 0.3 * np.diag(kernel).mean() * np.eye(len(z)), targets - targets.mean(0))
    expected = (new - z.mean(0)) @ centred.T @ dual + targets.mean(0)
    assert_scores(scenario, fit(scenario, Histogram(ridge=0.3)), expected, np.unique(y))


def test_histogram_takes_grey_images_and_nothing_but_images():
    probe, grey = HistogramProbe(3), torch.rand(2, 1, 8, 8)
    assert torch.equal(probe.trunk(grey), colour_histogram(grey.repeat(1, 3, 1, 1)))
    with pytest.raises(UserError, match="needs images"):
        probe(torch.rand(2, 5))
