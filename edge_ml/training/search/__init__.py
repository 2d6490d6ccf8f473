"""`--model auto`: the best model within a budget and a time, scored by nested cross-validation."""

import logging
from dataclasses import replace

from edge_ml.model import Model
from edge_ml.model.metadata import SearchResult
from edge_ml.training.search.exploring import Search
from edge_ml.training.search.validation import nested_scores
from edge_ml.training.search.winner import first_choice, pareto_front

log = logging.getLogger(__name__)


def finished(search: Search) -> Model:
    """Trains the winner on all the data, and adds the search's results to its facts."""
    model, result = first_choice(search)
    view = search.everything
    for slow in view.by_merit(search.too_slow)[:1]:
        if result and not view.cannot_tell(slow, result):
            log.warning(
                "One %s scored %.3f where this model has %.3f, but takes longer to train. Give a longer --time-limit.",
                slow.candidate.kind,
                view.score(slow),
                view.score(result),
            )
    found: SearchResult = {
        "tried": sum(map(bool, search.results.values())),
        "chip": search.budget.chip,
        "front": pareto_front(search, model, result) if result else [],
    }
    return replace(model, facts=model.facts | {"search": found, "validation": nested_scores(search, bool(result))})


def best_model(search: Search) -> Model:
    log.info("Searching for up to %g s; Ctrl-C keeps the best so far.", search.seconds)
    try:
        if not search.explore(0):
            log.info("The time ran out before every model was tried. A longer --time-limit may find a better one.")
        for fold in range(1, len(search.sample.sides)):
            search.explore(fold)
        return finished(search)
    except KeyboardInterrupt:
        if not search.preferred():
            raise
        log.warning("Stopped. Training the best so far on all the data; Ctrl-C again gives up.")
        return finished(search)
