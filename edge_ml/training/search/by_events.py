"""Chooses among finished models of events by their F1 on held-out events."""

from collections.abc import Sequence
from dataclasses import replace

from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import FrontPoint, SearchResult
from edge_ml.training.search.choice import expense

LEAST_LEAD = 0.005
"""A model must lead those before it by this much to be chosen."""


def event_f1(model: Model) -> float:
    return (model.facts["events"]["f1"] or 0) if "events" in model.facts else 0


def best_at_events(finalists: Sequence[tuple[Model, Cost]], tried: int, chip: str | None) -> Model:
    """Returns the best of the finalists, which come with the most trusted first. Its facts list those worth a look."""
    best = finalists[0][0]
    for model, _ in finalists:
        if event_f1(model) > event_f1(best) + LEAST_LEAD:
            best = model
    front: list[FrontPoint] = []
    for model, cost in sorted(finalists, key=lambda each: expense(each[1])):
        if model is best or all(event_f1(model) > point["score"] for point in front):
            front.append(
                FrontPoint(
                    score=event_f1(model),
                    flash_bytes=cost.flash_bytes,
                    ram_bytes=cost.ram_bytes,
                    instructions=cost.instructions,
                    options=model.facts["options"],
                    chosen=model is best,
                )
            )
    return replace(best, facts=best.facts | {"search": SearchResult(tried=tried, chip=chip, front=front)})
