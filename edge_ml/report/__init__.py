"""Writes one HTML page about a model and some recordings. The page has no script and loads nothing."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from edge_ml.report import chip, disputes, events, figures, glossary, importance, levels, scores, sound, timelines
from edge_ml.report.plots import colour, number, percent
from edge_ml.report.study import Study
from edge_ml.scoring.events import NO_RATE, duration
from firmware_export.targets.chips import unit_of

templates = Environment(
    loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
templates.filters.update(
    number=number, percent=percent, colour=colour, meaning=glossary.meaning, answered=scores.answered, duration=duration
)


def render(study: Study, name: str, cost: chip.ChipCost, spelled: Callable[[dict[str, Any]], str]) -> str:
    """Returns the page's HTML. `name` is the model's, and `spelled` writes keywords of `train` as command options."""
    model = study.model
    channels = importance.of_channels(study)
    parts = scores.by_part(study)
    points = cost.front(model)
    return templates.get_template("page.html.j2").render(
        name=name,
        study=study,
        model=model,
        facts=model.facts,
        spelled=spelled,
        unit_of=unit_of,
        parts=parts,
        errors=events.errors(study, importance.leading(study, channels)) if study.events else None,
        curves=events.curves(study) if study.events else None,
        disputes=disputes.disputes(study, importance.leading(study, channels)),
        no_rate=NO_RATE,
        confusion=scores.confusion,
        crosstab=scores.clusters_by_label(study),
        reliability=scores.reliability(study),
        signals=figures.signals(study, importance.leading(study, channels)),
        shading=(sound.SHADES, sound.DECIBELS_IN_A_SHADE),
        scatter=figures.scatter(study),
        fits=figures.fits(study),
        strangeness=figures.strangeness(study),
        front=figures.front(points),
        points=points,
        timelines=timelines.timelines(study, parts),
        machines=levels.machines(study) if model.task == "anomaly" and study.has_time else None,
        channels=channels,
        features=importance.of_features(study),
        cost=cost,
        resolution=chip.resolution(study),
        nudged=None if model.graph.states else chip.nudged(study),
    )
