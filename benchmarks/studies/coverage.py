"""How often the report's 95% intervals cover a known truth, on simulated runs.

python -m colorfast.benchmarks.studies.coverage [--trials 2000]
"""

from itertools import product
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from scipy.special import ndtr

from colorfast.reports import statistics
from colorfast.reports.csv_files import Coded
from colorfast.reports.description import Metric
from colorfast.reports.photographs import FinalAnswers, noise_of_differences, noise_of_mean

_SETS = ["seen", "novel"]
_SKILLS = np.array([[0.4, -0.1], [0.2, -0.2]])  # of two strategies, on each set
_OF_PHOTOGRAPH, _OF_CROP, _OF_STRATEGY, _OF_RUN = 0.7, 0.5, 0.4, 0.4  # standard deviations of a crop's difficulty
METRICS = {"accuracy": Metric("", "", accuracy_on=_SETS[:1]), "harmonic mean": Metric("", "", harmonic_mean_of=_SETS)}


class World(NamedTuple):
    """A crop is answered rightly if the strategy's skill, with the seed's luck, exceeds a Gaussian difficulty."""

    seeds: int
    photographs: int
    seed_spread: float

    def truth(self, metric: Metric) -> np.ndarray:
        """Each strategy's score on endless photographs, averaged over endless seeds."""
        luck, weights = np.polynomial.hermite_e.hermegauss(20)
        spread = np.linalg.norm([_OF_PHOTOGRAPH, _OF_CROP, _OF_STRATEGY, _OF_RUN])
        accuracies = ndtr((_SKILLS.T[: len(metric.test_sets), :, None] + self.seed_spread * luck) / spread)
        return metric.combine(accuracies) @ weights / weights.sum()

    def draw(self, random: np.random.Generator) -> list[dict[int, FinalAnswers]]:
        photograph = np.repeat(np.arange(self.photographs), 1 + random.poisson(2.7, self.photographs))
        crops = len(photograph)
        test_set = (random.random(crops) < 0.43).astype(int)
        difficulty = random.normal(0, _OF_PHOTOGRAPH, self.photographs)[photograph] + random.normal(0, _OF_CROP, crops)
        rows = []
        for skill in _SKILLS:
            margin = skill[test_set] - difficulty + random.normal(0, _OF_STRATEGY, self.photographs)[photograph]
            luck = random.normal(0, self.seed_spread, (self.seeds, 1)) + random.normal(0, _OF_RUN, (self.seeds, crops))
            runs = [FinalAnswers(Coded(test_set, _SETS), photograph, right, "") for right in margin + luck > 0]
            rows.append(dict(enumerate(runs)))
        return rows


def coverage(world: World, metric: Metric, trials: int) -> np.ndarray:
    """For one strategy's mean, for the paired difference, and for that mean with an interval over seeds alone."""
    random, truth, covered = np.random.default_rng(0), world.truth(metric), []
    for _ in range(trials):
        rows = world.draw(random)
        scores = np.array([[_score(answers, metric) for answers in row.values()] for row in rows]).T
        [pair] = statistics.paired_differences(pd.DataFrame(scores), noise_of_differences(rows, metric)).itertuples()
        errors = np.abs([scores[:, 0].mean() - truth[0], pair.difference - (truth[0] - truth[1])])
        with_sample = statistics.half_width(scores[:, 0], noise_of_mean(rows[0], metric))
        covered.append(errors[[0, 1, 0]] < [with_sample, pair.half_width, statistics.half_width(scores[:, 0])])
    return np.mean(covered, axis=0)


def _score(answers: FinalAnswers, metric: Metric) -> float:
    accuracies = [answers.is_right[answers.test_set.equals(name)].mean() for name in metric.test_sets]
    return float(metric.combine(np.array(accuracies)))


@click.command(help=__doc__)
@click.option("--trials", default=2000, type=click.IntRange(1))
def main(trials: int) -> None:
    click.echo("seeds, photographs, spread of seeds, metric: a mean, a difference, (a mean over seeds alone)")
    for world, name in product(map(World._make, product((3, 5), (55, 500), (0.02, 0.1, 0.3))), METRICS):
        mean, difference, seeds_alone = 100 * coverage(world, METRICS[name], trials)
        click.echo(f"{', '.join(map(str, world))}, {name}: {mean:.1f}, {difference:.1f}, ({seeds_alone:.1f})")


if __name__ == "__main__":
    main()
