"""Implements `edge-ml report`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.show import spelled
from edge_ml.files import check_writable, replacing

log = logging.getLogger(__name__)


@opt.reads
def report(
    model: opt.ModelPath,
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.html", help="The page to write.")],
    chip: Annotated[
        str | None,
        Option(help=f"One of {opt.CHIP_NAMES}. [default: the model's own, else cortex-m0]"),
    ] = None,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Write one HTML page, which works offline: how well a model does, what it looks at and what it costs."""
    from edge_ml.report import render
    from edge_ml.report.chip import measure
    from edge_ml.report.study import Study
    from firmware_export.targets.chips import chip_named

    check_writable(output, keeping=[model, *data])
    loaded = edge_ml.load(model)
    target = chip_named(chip or loaded.facts.get("cost", {}).get("chip") or "cortex-m0")
    study = Study.of(loaded, data, normal, **reading)
    for note in study.notes:
        log.warning(show.plain(note))
    log.info("Measuring on an emulated %s", target.name)
    cost = measure(study, target)
    if cost.obstacle:
        log.warning("The cost was not measured. %s", cost.obstacle)
    page = render(study, model.name, cost, spelled)
    with replacing(output) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    if json:
        show.as_json({"files": [str(output)], "mismatches": cost.figures.mismatches if cost.figures else None})
    else:
        print(f"Wrote {show.plain(output)}.")
    if cost.figures and cost.figures.mismatches:
        log.error("The C gave other answers than the model. Run edge-ml verify.")
        raise Exit(1)
