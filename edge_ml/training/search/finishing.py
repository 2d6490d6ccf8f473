"""Finishes a search: trains the winner on all the data, and computes the nested score and the Pareto front."""

import logging
from collections.abc import Sequence

import numpy as np
from joblib import delayed

from edge_ml.ir import Ints
from edge_ml.ir.overlap import sharing
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import FrontPoint, Validation
from edge_ml.scoring import metrics
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.stages.heads.supervised import FOLD_ROWS, learnable, validation
from edge_ml.training.budget import Budget
from edge_ml.training.measuring import measured
from edge_ml.training.pipeline import build
from edge_ml.training.search.attempts import CandidateTrial, integer_model, prepare
from edge_ml.training.search.candidates import Candidate
from edge_ml.training.search.choice import Comparison
from edge_ml.training.search.pool import Bench, ExamplePool
from edge_ml.training.search.work import most_examples
from edge_ml.workers import workers

log = logging.getLogger(__name__)


def trained(pool: ExamplePool, candidate: Candidate, budget: Budget) -> tuple[Model, Cost]:
    """Trains the candidate and measures it. Very many examples are sampled, unless the user has given their number."""
    bench = pool.bench(candidate.window, candidate.features)
    chain = prepare(bench, candidate, np.arange(len(pool.rows))).chain
    if "max_examples" not in chain.keywords and (examples := most_examples(pool, candidate)) < pool.count:
        log.warning("Training on about %s of the examples. --max-examples sets their number.", f"{examples:,}")
        chain = chain.with_options(max_examples=examples)
    return measured(build(pool.data, chain, jobs=-1), pool.data, budget)


def fold_model(bench: Bench, candidate: Candidate, rows: Ints) -> Model:
    return integer_model(bench, prepare(bench, candidate, rows), rows)


def nested_scores(pool: ExamplePool, results: Sequence[CandidateTrial], last_resort: Candidate) -> Validation:
    """Returns the scores of nested cross-validation.

    The winner's own score is too good, since it was chosen for it. So each outer fold is scored by the candidate that
    wins without that fold, as an integer model that never saw it.
    """
    task = pool.chain.task
    jobs = {}
    for fold, side in enumerate(pool.sides):
        candidate = Comparison(pool, side).preferred(results)[0].candidate if results else last_resort
        bench = pool.bench(candidate.window, candidate.features)
        if learnable(task, bench.targets.y[side]):
            jobs[fold] = delayed(fold_model)(bench, candidate, side)
    parts = []
    for fold, model in zip(jobs, workers()(jobs.values()), strict=True):
        held = pool.folds.pairs[fold][1]
        held = held[sampled(np.zeros(len(held), np.int64), FOLD_ROWS // len(jobs), pool.chain.seed)]
        outputs = pool.examples[model.contract.window][held].run(model.contract, sharing(model.graph))
        parts.append((held, metrics.predictions(model, outputs)))
    return validation(task, pool.answers[pool.windows[0]], pool.folds, parts)


def pareto_front(
    comparison: Comparison, results: Sequence[CandidateTrial], chosen: CandidateTrial, model: Model
) -> list[FrontPoint]:
    """Lists the Pareto front. The chosen point has the finished model's options and, on a chip, its cost."""
    points = []
    for each in comparison.pareto_front(results, chosen):
        cost = each.cost
        if each is chosen and (on_chip := model.facts.get("cost")):
            cost = Cost(on_chip["flash_bytes"], on_chip["ram_bytes"], on_chip["instructions"])
        points.append(
            FrontPoint(
                score=comparison.score(each),
                flash_bytes=cost.flash_bytes,
                ram_bytes=cost.ram_bytes,
                instructions=cost.instructions,
                options=model.facts["options"] if each is chosen else each.chain.keywords,
                chosen=each is chosen,
            )
        )
    return points
