"""export and verify."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError


def export(
    model: opt.ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="The folder to write to.")],
    form: Annotated[str, Option("--format", help="c: NAME.h and NAME.c.")] = "c",
    name: Annotated[str | None, Option(help="The prefix of the C names. [default: the model's file name]")] = None,
    json: opt.Json = False,
) -> None:
    """Write a model as C for a microcontroller."""
    from firmware_export.source import c_name, model_sources, write_sources

    if form.lower() != "c":
        raise InputError(f'There is no format "{form}". Choose c.')
    written = write_sources(model_sources(edge_ml.load(model), c_name(name, model)), output)
    if json:
        return show.as_json({"files": list(map(str, written))})
    print(f"Wrote {show.names(written)}")


def verify(
    model: opt.ModelPath,
    data: opt.OptionalData = None,
    chip: Annotated[str, Option(help="cortex-m0 (also for M0+) or cortex-m4.")] = "cortex-m0",
    source: Annotated[Path | None, Option(exists=True, help="Check this exported C, and not a fresh export.")] = None,
    rate: opt.Rate = None,
    time_unit: opt.TimeUnit = None,
    dates: opt.DateOrder = None,
    missing: opt.MissingCells = "refuse",
    json: opt.Json = False,
) -> None:
    """Run the C on an emulated chip, compare every output with the reference, and measure its cost."""
    from firmware_export.chips import chip_named
    from firmware_export.verify import verify as verify_on

    loaded, target = edge_ml.load(model), chip_named(chip)
    batches: Iterable[Any] = ()
    if data:
        from edge_ml.data import Reading, examples_for

        reading = Reading(rate=rate, time_unit=time_unit, dates=dates, missing=missing)
        batches = examples_for(loaded, data, reading=reading).counts(loaded.contract)
    report = asdict(verify_on(loaded, target, batches, source))
    (show.as_json if json else show.verification)(report)
    raise Exit(1 if report["mismatches"] else 0)
