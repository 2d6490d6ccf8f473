"""Sizes a causal network to a budget before it is trained."""

import logging
from dataclasses import replace

import numpy as np

from edge_ml.lowering.outputs import assemble
from edge_ml.model import Model
from edge_ml.model.guard import fit_guard
from edge_ml.stages.chain import Chain
from edge_ml.stages.encoders.causal import USUAL_FILTERS, CausalEncoder
from edge_ml.stages.fitting import fit, integers_of
from edge_ml.stages.heads.learners.job import sampled
from edge_ml.training.budget import Budget
from edge_ml.training.measuring import measured
from edge_ml.training.pipeline import TrainingSet

log = logging.getLogger(__name__)

FILTERS = (USUAL_FILTERS, 40, 32, 24, 16, 12)
SKETCH_EXAMPLES = 32


def sketch(data: TrainingSet, chain: Chain) -> Model:
    """Returns the model with weights that are not trained, which costs what the trained one will."""
    assert isinstance(chain.encoder, CausalEncoder)
    chain = replace(chain, encoder=replace(chain.encoder, epochs=0))
    contract = chain.contract
    examples = data.examples(contract)
    targets = chain.head.targets(examples)
    rows = np.flatnonzero(targets.given)
    rows = rows[sampled(targets.y[rows], SKETCH_EXAMPLES, chain.seed)]
    examples, targets = examples[rows], targets.of_rows(rows)
    counts = np.concatenate(list(examples.counts(contract)))
    series = chain.front_end.series(chain)
    x = chain.encoder.encoded(series, chain, counts).value
    x.known[x.node] = integers_of(x.node, series.window, examples, contract)
    fitted = fit(x, targets.y, chain, examples)
    trust = chain.head.sketched_trust(chain.encoder.row(x, fitted), targets, chain)
    guard = fit_guard(contract, [counts], targets.y)
    model = assemble(contract, chain.task, targets.labels, fitted.scores, {"options": {}}, trust, guard)
    for part in chain.parts:
        model = part.sketched(model, series, counts)
    return model


def sizes_to_try(data: TrainingSet, chain: Chain, budget: Budget) -> list[Chain]:
    """Returns the widest network whose sketch fits the budget and the next narrower one, or none if no sketch fits.

    Any other chain is returned as it is, and so is one whose width the user has given.
    """
    if not isinstance(chain.encoder, CausalEncoder) or chain.encoder.filters or not budget.chip:
        return [chain]
    chains = [chain.with_options(filters=filters) for filters in FILTERS]
    for at, each in enumerate(chains):
        if budget.allows(measured(sketch(data, each), data, budget)[1]):
            log.info("A causal network of %d filters fits.", FILTERS[at])
            return chains[at : at + 2]
    return []
