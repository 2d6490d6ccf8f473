"""Builds the novelty score behind the answer "unknown": a window's distance from the class that it is predicted as.

Each class is a Gaussian with its own mean and spread in each column. All classes share their correlations, as a few
principal axes and one variance for the rest (probabilistic PCA). So a class takes two bytes for each column.
"""

from dataclasses import dataclass, replace

import numpy as np

from edge_ml.ir import Floats, Ints, Node, build, evaluate
from edge_ml.model.learning.functions import LABEL
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.distances import squared_off_axes
from edge_ml.quantize.value import Value, rescale
from edge_ml.stages.fitting import repeatable

MOST_COLUMNS = 96
"""Of a wider row, such as one of kernels, a random choice of this many columns is read."""
AXES = 8
LEAST_SPREAD = 0.05
"""This share of a column's spread over all classes is added to each class's own."""
POOLING, POOLED_EXAMPLES = 0.25, 5
"""A class's variance is drawn towards that of all classes by this share, and further as if by this many examples."""

BYTE = 127
STEPS_PER_DEVIATION = 32
MOST_DEVIATIONS = 32
"""A column counts for no more than this many standard deviations."""
GAIN_BITS = 4
AXIS_BITS = 7


def narrowed(row: Value, y: Ints, seed: int) -> Value:
    """Returns the columns that are read, in 16 bits, at steps with which every class's mean fits a byte."""
    x = row[np.sort(np.random.default_rng(seed).permutation(row.width)[:MOST_COLUMNS])]
    means = np.array([x.real[y == label].mean(axis=0) for label in np.unique(y[y >= 0])])
    reach = np.maximum(np.ptp(means, axis=0) / 2, x.real.std(axis=0))
    step = x.step * 2 ** np.ceil(np.log2(np.maximum(reach / (BYTE - 1) / x.step, 1)))
    return rescale(x, step, (means.min(axis=0) + means.max(axis=0)) / 2, -INT16_MAX, INT16_MAX).named("novelty_row")


def moments(X: Floats, y: Ints, classes: int) -> tuple[Floats, Floats]:
    """Returns each class's means and standard deviations. A class with no examples gets those of a typical one."""
    members = [X[y == label] for label in range(classes)]
    means = np.array([(each if len(each) else X).mean(axis=0) for each in members])
    variances = np.array([each.var(axis=0) if len(each) else X[0] * 0 for each in members])
    sizes = np.array([len(each) for each in members])
    own = ((1 - POOLING) * sizes / (sizes + POOLED_EXAMPLES))[:, None]
    pooled = variances[sizes > 0].mean(axis=0)
    return means, np.sqrt(own * variances + (1 - own) * pooled) + LEAST_SPREAD * X.std(axis=0)


def principal_axes(Z: Floats) -> Floats:
    """Returns rows A for which |z|² - |A z|² is the squared Mahalanobis distance, times the variance of the rest."""
    with repeatable():
        variances, axes = np.linalg.eigh(Z.T @ Z / len(Z))
    variances = variances.clip(0) + 1  # what rounding leaves
    rest = len(variances) - min(AXES, len(variances) // 2, len(Z) // 4)
    return np.asarray((axes[:, rest:] * np.sqrt((1 - variances[:rest].mean() / variances[rest:]).clip(0))).T)


@dataclass(frozen=True)
class Novelty:
    row: Value
    """Holds the columns that are read."""
    means: Ints
    gains: Ints
    """Each class has a row of means, and one of factors that divide by its standard deviations."""
    axes: Ints
    usual: float = 1.0
    """The distance is in units of this, its mean on the training examples, so that those of the folds compare."""

    @staticmethod
    def fitted(row: Value, y: Ints, classes: int, seed: int) -> "Novelty":
        """Fits the Gaussians to the row's examples, of which `y` gives the classes, or -1 for none."""
        x = narrowed(row, y, seed)
        means, spreads = moments(x.seen[y >= 0].astype(float), y[y >= 0], classes)
        gains = (2**GAIN_BITS * STEPS_PER_DEVIATION / spreads.clip(1)).clip(1, 2 * BYTE + 1)
        novelty = Novelty(x, build.ints(means), build.ints(gains), np.zeros((0, x.width), np.int64))

        label = build.clamp(LABEL, 0, classes - 1)
        given = {x.node: x.seen[y >= 0, None], LABEL: y[y >= 0, None, None]}
        axes = principal_axes(evaluate([novelty.deviations(label)], given)[0][:, 0].astype(float))
        novelty = replace(novelty, axes=build.ints(axes * 2**AXIS_BITS).clip(-BYTE, BYTE))
        return replace(novelty, usual=max(1.0, float(novelty.distance(label).reals(given).mean())))

    def deviations(self, label: Node) -> Node:
        """Gives how many standard deviations each column lies from the mean of that class."""
        gaps = build.sub(self.row.node, build.lookup(self.means, label))
        most = MOST_DEVIATIONS * STEPS_PER_DEVIATION
        scaled = build.shift(build.mul(gaps, build.lookup(self.gains, label)), GAIN_BITS)
        return build.clamp(scaled, -most, most).named("deviations")

    def distance(self, label: Node) -> Value:
        """Gives the squared Mahalanobis distance from that class."""
        squared = squared_off_axes(self.deviations(label), self.axes, AXIS_BITS)
        return self.row.derive(squared.named("strangeness"), 1 / self.usual)
