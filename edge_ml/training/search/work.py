"""Bounds a search by work that is counted and never timed, so that every machine does the same search."""

from edge_ml.training.search.candidates import Candidate
from edge_ml.training.search.pool import ExamplePool

MOST_WORK = 80_000_000
"""The candidates share this much work, and the winner's training gets as much again. A unit is about a microsecond."""
WORK_OF_AN_EXAMPLE = 20
"""The overhead of one example counts as this many extra features."""
SLOW_KINDS = ("forest", "mlp", "boosting", "knn", "svm")
"""These kinds work through the features once for each class or target."""
FEWEST_PASSES = 8
"""However few the classes are, a slow kind counts as at least this many passes."""
SAMPLES_PER_UNIT = 4
"""Computing the features of this many of a window's values is one unit of work."""

MOST_FEATURE_VALUES = 20_000_000
"""The winner's training holds at most this many feature values in memory, over all its examples."""
SAMPLES_PER_VALUE = 2
"""The recordings are charged to that memory too, with this many of their values counted as one feature value."""
FEWEST_FEATURE_VALUES = 2_400_000
"""However large the recordings are, there is room for this many feature values."""


def width_of(pool: ExamplePool, candidate: Candidate) -> int:
    """Returns how many features training computes for the candidate."""
    return pool.bench(candidate.window, candidate.features).row.value.width


def work_per_example(pool: ExamplePool, candidate: Candidate) -> int:
    passes = max(FEWEST_PASSES, len(pool.labels)) if candidate.kind in SLOW_KINDS else 1
    return passes * (width_of(pool, candidate) + WORK_OF_AN_EXAMPLE)


def work_of_trying(pool: ExamplePool, candidate: Candidate) -> int:
    return len(pool.rows) * work_per_example(pool, candidate)


def most_examples(pool: ExamplePool, candidate: Candidate) -> int:
    """Returns how many examples the winner may be trained on, which is at least twice those it was chosen on."""
    recordings = pool.data.augmented
    room = max(FEWEST_FEATURE_VALUES, MOST_FEATURE_VALUES - recordings.values.size // SAMPLES_PER_VALUE)
    computing = candidate.window * len(recordings.channels) // SAMPLES_PER_UNIT
    by_work = MOST_WORK // (computing + work_per_example(pool, candidate))
    return max(2 * len(pool.rows), min(by_work, room // width_of(pool, candidate)))
