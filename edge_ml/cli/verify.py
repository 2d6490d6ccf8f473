"""edge-ml verify."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show


@opt.reads
def verify(
    model: opt.ModelPath,
    data: opt.OptionalData = None,
    chip: Annotated[str, Option(help="cortex-m0 (also for M0+), cortex-m4, rv32imc or atmega328p.")] = "cortex-m0",
    source: Annotated[Path | None, Option(exists=True, help="Check this exported C, and not a fresh export.")] = None,
    optimize: Annotated[
        str | None, Option(help="speed or size. [default: what the model's budget was met with, else speed]")
    ] = None,
    flash: Annotated[
        str | None, Option(metavar="SIZE", help="Refuse a model that needs more flash, as in 16k.")
    ] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="Refuse a model that needs more RAM, as in 2048.")] = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Run the C on an emulated chip, compare every output with the reference, and measure its cost."""
    from firmware_export.targets.chips import chip_named, parse_size
    from firmware_export.verify.verification import verify as verify_on

    loaded, target = (
        edge_ml.load(model),
        chip_named(chip).within(parse_size(flash, "--flash"), parse_size(ram, "--ram")),
    )
    batches: Iterable[Any] = ()
    if data:
        from edge_ml.data import Reading, examples_for

        batches = examples_for(loaded, data, reading=Reading(**reading)).counts(loaded.contract)
    report = asdict(verify_on(loaded, target, batches, source, optimize))
    (show.as_json if json else show.verification)(report)
    raise Exit(1 if report["mismatches"] else 0)
