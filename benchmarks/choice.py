"""How well the search chooses, by nested cross-validation on the training files alone, and what each candidate adds.

EDGE_ML_DATA=path/to/data python -m benchmarks.choice

For each outer fold, the search chooses without that fold. Its choice is scored there, beside the one candidate that
turns out best over all the folds, and beside the choice from a list that lacks one candidate.
"""

import logging
import os
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
from joblib import delayed

import edge_ml
from benchmarks.search import ARCHIVE, SETS
from edge_ml.api import budget_for
from edge_ml.training import trainer
from edge_ml.training.search.attempts import attempt, credits
from edge_ml.training.search.candidates import propose
from edge_ml.training.search.choice import Comparison
from edge_ml.workers import workers

BUDGET = budget_for("cortex-m0", "16k", "8k", None)


def pool_of(path, **options):
    with patch.object(trainer, "best_model", side_effect=InterruptedError) as search:
        try:
            edge_ml.train(path, **options)
        except InterruptedError:
            return search.call_args.args[0]


def tried(bench, candidate, outer):
    """The candidate's result on the inner splits, and its right answers on each outer fold."""
    result = attempt(bench, candidate, BUDGET)
    if result and result.credits:
        return result, [credits(bench, result.candidate, *split) for split in outer]


def nested(pool, found):
    """The accuracy of the choice among those results."""
    choices = [Comparison(pool, side).preferred(list(found))[0] for side in pool.sides]
    return np.concatenate([found[choice][fold] for fold, choice in enumerate(choices)]).mean()


def main(data):
    files = {name: (data / "archive" / name, {}) for name in ARCHIVE}
    files |= {name: (data / name, {"window": window, "hop": hop}) for name, (window, hop, _) in SETS.items()}
    print("| Set | The choice | The best candidate |\n|---|---|---|")
    rows, losses = [], defaultdict(float)
    for name, (folder, options) in files.items():
        pool = pool_of(folder / "train.csv.gz", **options)
        held = [np.flatnonzero(np.isin(pool.rows, rows)) for _, rows in pool.folds.pairs]
        outer = list(zip(pool.sides, held, strict=True))
        candidates = propose(pool, BUDGET)
        jobs = [delayed(tried)(pool.bench(each.window, each.features), each, outer) for each in candidates]
        found = dict(filter(None, workers()(jobs)))
        rows.append((nested(pool, found), max(np.concatenate(folds).mean() for folds in found.values())))
        print("| {} | {:.3f} | {:.3f} |".format(name, *rows[-1]), flush=True)
        for result in found:
            others = {other: folds for other, folds in found.items() if other is not result}
            losses[result.candidate.kind, result.candidate.features] += rows[-1][0] - nested(pool, others)
    print("| mean | {:.3f} | {:.3f} |\n\n| Without | Loss in the mean |\n|---|---|".format(*np.mean(rows, axis=0)))
    for (kind, features), loss in losses.items():
        print(f"| {kind} on {features} | {loss / len(rows):+.4f} |")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(Path(os.environ["EDGE_ML_DATA"]))
