"""Tries one candidate in a worker: measures it, shrinks it until it fits, and scores it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow
from edge_ml.ir import Floats, GraphError, Ints
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.kernels import KernelShares
from edge_ml.ir.ops.layers import Dense
from edge_ml.lowering.outputs import assemble
from edge_ml.model import Model, Task
from edge_ml.model.cost import Cost
from edge_ml.model.guard import fit_guard
from edge_ml.quantize.value import Value
from edge_ml.stages.chain import Chain
from edge_ml.stages.encoders.features import terms_for
from edge_ml.stages.fitting import fit, learn, repeatable
from edge_ml.training.budget import Budget
from edge_ml.training.search.candidates import FEWEST_KERNELS, Candidate, cost_of_a_kernel, in_kernels
from edge_ml.training.search.pool import Bench
from edge_ml.training.search.thinning import share_of_price, thinned

LEAST_SHARE = 0.08
"""A candidate is not shrunk to less than this share of its features' price."""
KERNEL_MARGIN = 0.98
"""Kernels are removed until a model should need this share of the limits, so that one try is mostly enough."""
MOST_TRIES = 5
"""A candidate is measured at most this many times while it is shrunk to fit."""


@dataclass(frozen=True, eq=False)
class CandidateTrial:
    candidate: Candidate
    """This is the candidate after any shrinking."""
    chain: Chain
    cost: Cost
    credits: list[Floats]
    """Holds each held-out example's score, for each split. It is empty if the candidate does not fit."""


class Prepared(NamedTuple):
    chain: Chain
    row: FeatureRow
    x: Value
    """This is the row with only the kernels that are kept."""


def prepare(bench: Bench, candidate: Candidate, rows: Ints) -> Prepared:
    """Chooses the candidate's features on these rows, and on no others."""
    row = thinned(bench, candidate.share, rows)
    chain = replace(bench.chain, kind=candidate.kind, features=terms_for(row) or bench.chain.features)
    own = {"scale": candidate.scale, "balance": candidate.balance, **vars(candidate.options)}
    chain = chain.with_options(**own | bench.chain.keywords | {"keep": candidate.keep})  # what the user gave stays
    return Prepared(chain, row, chain.encoder.selected(row.value, bench.targets.y, rows, chain)[0])


def integer_model(bench: Bench, prepared: Prepared, rows: Ints, sketched: bool = False) -> Model:
    """Fits the candidate on these rows. `sketched` adds what its parts would add, so that their cost is counted."""
    chain, x = prepared.chain, prepared.x.on(rows)
    targets = bench.targets.of_rows(rows)
    trust = chain.head.sketched_trust(x, targets, chain) if sketched else None
    guard = fit_guard(chain.contract, [bench.windows], np.zeros(len(bench.windows))) if trust else None
    model = assemble(chain.contract, chain.task, targets.labels, fit(x, targets.y, chain).scores, {}, trust, guard)
    model = bench.encoder.pruned(model, prepared.row, chain)
    for part in chain.parts if sketched else ():
        model = part.sketched(model, prepared.row.series, bench.windows)
    return model


def weight_bytes(model: Model) -> int:
    """Returns the bytes of weights that one more input of the model's widest dense layer would take."""
    layers = [node.op.weights for node in model.graph.nodes if isinstance(node.op, Dense)]
    widest = max(layers, key=lambda weights: weights.shape[1], default=np.zeros((0, 0), np.int64))
    return len(widest) * np.dtype(narrowest(widest)).itemsize


def shrunk(candidate: Candidate, share: float, model: Model, cost: Cost, budget: Budget) -> Candidate | None:
    """Returns a cheaper candidate, if there is one: a smaller learner to save flash, fewer kernels, or fewer features.

    `share` is what its features cost now, or 0 if they must stay. A cost falls more slowly than the size that causes
    it, so the factors overshoot a little.
    """
    excess = budget.excess(cost)
    if excess.flash_bytes > 1:
        smaller = candidate.smaller((0.95 / excess.flash_bytes) ** 1.3)
        if smaller != candidate:
            return smaller
    if candidate.keep:
        lengths = (node.inputs[0].shape[0] for node in model.graph.nodes if isinstance(node.op, KernelShares))
        length = max(lengths, default=1)
        over = np.multiply(cost, np.subtract(1, np.divide(KERNEL_MARGIN, np.maximum(excess, 1e-9))))
        kernel = cost_of_a_kernel(length, weight_bytes(model))
        keep = candidate.keep - math.ceil(max(in_kernels(Cost(*over), kernel)))
        return candidate._replace(keep=keep) if keep >= min(FEWEST_KERNELS, candidate.keep // 2 + 1) else None
    share *= 0.999 / max(excess) ** 1.1
    return candidate._replace(share=share) if share >= LEAST_SHARE and candidate.kind != "svm" else None


def credits(bench: Bench, candidate: Candidate, train: Ints, held: Ints) -> Floats:
    """Scores each held-out example: 1 for a right answer; for a regression, 1 less the squared error in variances."""
    chain, _, features = prepare(bench, candidate, train)
    y = bench.targets.y
    x, estimator = learn(features.on(train), y[train], chain)
    with repeatable():
        predicted = estimator.predict(x.reals(features.on(held).known)).reshape(y[held].shape)
    if chain.task is Task.REGRESS:
        each = 1 - (predicted - y[held]) ** 2 / (y.var(axis=0) + 1e-300)
    else:
        each = predicted == y[held]
    return np.asarray(each.reshape(len(held), -1).mean(axis=1))


def measured(bench: Bench, candidate: Candidate, budget: Budget) -> CandidateTrial:
    """Shrinks the candidate until it fits, or can shrink no more. The result has no score yet."""
    rows = np.arange(len(bench.weights))
    for _ in range(MOST_TRIES):
        prepared = prepare(bench, candidate, rows)
        model = integer_model(bench, prepared, rows, sketched=True)
        cost, _ = budget.measure(model, bench.windows)
        result = CandidateTrial(candidate, prepared.chain, cost, [])
        if budget.allows(cost):
            break
        smaller = shrunk(candidate, share_of_price(bench, prepared.row), model, cost, budget)
        if not smaller or (bench.encoder.keep and smaller.keep != bench.encoder.keep):
            break
        candidate = smaller
    return result


def attempt(bench: Bench, candidate: Candidate, budget: Budget) -> CandidateTrial | None:
    """Measures the candidate, and scores it if it fits. Returns None if it cannot be built."""
    try:
        result = measured(bench, candidate, budget)
        if not budget.allows(result.cost):
            return result
        return replace(result, credits=[credits(bench, result.candidate, *split) for split in bench.splits])
    except (GraphError, InputError):
        return None
