"""Nested cross-validation, which gives the reported score.

The winner's own score is too good, since it was chosen for it. So each outer fold is scored by the candidate that a
search chooses without that fold.
"""

from joblib import delayed

from edge_ml.model.metadata import Validation
from edge_ml.training import metrics, tasks
from edge_ml.training.search.choice import View
from edge_ml.training.search.exploring import Search
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.trial import integer_model
from edge_ml.training.workers import workers


def choices_by_fold(search: Search) -> dict[int, Candidate]:
    """For each fold, the candidate that would have won without it.

    The first fold's search comes first and is the most thorough. Another counts if it got as far as the round in which
    that one found its winner.
    """
    choices = {}
    needed = 0
    for fold, rounds in search.explored.items():
        best = View(search.sample, search.sample.sides[fold]).preferred(search.seen_by(fold))
        if best and len(rounds) >= needed:
            choices[fold] = best[0].candidate
            found = [any(search.results.get(each) is best[0] for each in candidates) for candidates in rounds]
            needed = needed or 1 + found.index(True)
    return choices


def nested_scores(search: Search, chose: bool) -> Validation:
    """Scores each fold by an integer model that never saw it. With no such fold there is no score.

    If the search `chose` nothing, as only the smallest model fits, every fold takes that one.
    """
    sample = search.sample
    sides = sample.sides
    choices = choices_by_fold(search) if chose else dict.fromkeys(range(len(sides)), search.smallest)
    jobs = {}
    for fold, candidate in choices.items():
        bench = search.bench(candidate)
        if tasks.learnable(search.task, bench.targets.y[sides[fold]]):
            jobs[fold] = delayed(integer_model)(bench, candidate, sides[fold])
    parts = []
    for fold, (_, model, _) in zip(jobs, workers()(jobs.values()), strict=True):
        held = sample.folds.pairs[fold][1]
        outputs = sample.examples[model.contract.window][held].run(model.contract, model.graph.run)
        parts.append((held, metrics.predictions(model, outputs)))
    return tasks.validation(search.task, sample.answers[search.windows[0]], sample.folds, parts)
