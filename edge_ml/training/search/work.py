"""What bounds a search: work that is counted and never timed, so that every machine does the same."""

from edge_ml.training.search.candidates import Candidate
from edge_ml.training.search.pool import Pool

MOST_WORK = 80_000_000
"""The candidates share so much, and the winner's training has as much again. A unit takes about a microsecond."""
WORK_OF_AN_EXAMPLE = 20
"""An example counts as so many features more than it has."""
SLOW_KINDS = ("forest", "mlp", "boosting", "knn", "svm")
"""These work through the features once for each class or target."""
FEWEST_PASSES = 8
"""However few the classes are, a slow kind counts as so many passes."""
SAMPLES_PER_UNIT = 4
"""Computing the features of so many of a window's values is one unit of work."""

MOST_FEATURE_VALUES = 20_000_000
"""The winner's training holds no more in memory, over all its examples."""
SAMPLES_PER_VALUE = 2
"""The recordings are charged to that memory too: so many of their values count as one."""
FEWEST_FEATURE_VALUES = 2_400_000
"""However large the recordings are, there is room for so many."""


def width_of(pool: Pool, candidate: Candidate) -> int:
    """How many features training computes for it."""
    return pool.bench(candidate.window, candidate.features).row.value.width


def work_per_example(pool: Pool, candidate: Candidate) -> int:
    passes = max(FEWEST_PASSES, len(pool.labels)) if candidate.kind in SLOW_KINDS else 1
    return passes * (width_of(pool, candidate) + WORK_OF_AN_EXAMPLE)


def work_of_trying(pool: Pool, candidate: Candidate) -> int:
    return len(pool.rows) * work_per_example(pool, candidate)


def most_examples(pool: Pool, candidate: Candidate) -> int:
    """How many examples the winner may be trained on. It is at least twice as many as it was chosen on."""
    recordings = pool.data.augmented
    room = max(FEWEST_FEATURE_VALUES, MOST_FEATURE_VALUES - recordings.values.size // SAMPLES_PER_VALUE)
    computing = candidate.window * len(recordings.channels) // SAMPLES_PER_UNIT
    by_work = MOST_WORK // (computing + work_per_example(pool, candidate))
    return max(2 * len(pool.rows), min(by_work, room // width_of(pool, candidate)))
