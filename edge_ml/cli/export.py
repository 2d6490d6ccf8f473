"""Implements `edge-ml export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import check_writable, replacing
from firmware_export.targets.chips import chip_named, parse_size


def export(
    model: opt.ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="A folder; for onnx or tflite, a file.")],
    form: Annotated[
        str | None,
        Option(
            "--format",
            help="c, arduino, zephyr, esp-idf, esphome, micropython, onnx or tflite. "
            "[default: by PATH's ending, else c]",
        ),
    ] = None,
    name: Annotated[str | None, Option(help="The prefix of the C names. [default: the model's file name]")] = None,
    optimize: Annotated[
        str | None,
        Option(help="speed, size, or fastest if that fits. [default: what met the model's budget, else speed]"),
    ] = None,
    chip: Annotated[
        str | None, Option(help="Write only the C that this core or board builds. [default: one file for every chip]")
    ] = None,
    flash: Annotated[str | None, Option(metavar="SIZE", help="With --chip: the most flash, as in 16k.")] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="With --chip: the most RAM, as in 2048.")] = None,
    stream: Annotated[bool, Option("--stream", help="With --chip: the limits are for a stream.")] = False,
    self_test: Annotated[bool, Option("--self-test", help="Add NAME_self_test, a check that needs no host.")] = False,
    probe: Annotated[bool, Option("--probe", help="Add the C that answers `verify --port` on your own board.")] = False,
    json: opt.Json = False,
) -> None:
    """Write a model as C for a microcontroller, bare or packaged, or as ONNX or TFLite."""
    from edge_ml.interchange import exported, runtimes
    from firmware_export.codegen.source import c_name, model_sources, write_sources
    from firmware_export.packaging.layouts import LAYOUTS, package_files, write_package
    from firmware_export.probe.files import PROBED_FORMATS, probe_sources, with_probe
    from firmware_export.verify.fitting import optimization_that_fits, require_fit

    loaded = edge_ml.load(model)
    form = (form or runtimes.format_of(output) or "c").lower()
    only_for = None if chip is None else chip_named(chip)
    if (flash or ram or stream) and not only_for:
        raise InputError("--flash, --ram and --stream are measured on a chip. Give --chip too.")
    if probe and form not in PROBED_FORMATS:
        raise InputError(f"--probe is for the formats {', '.join(PROBED_FORMATS)}. Choose one, or leave it out.")
    if only_for and form not in runtimes.FORMATS:
        room = only_for.within(parse_size(flash, "--flash"), parse_size(ram, "--ram"))
        optimize = optimization_that_fits(loaded, room, optimize, stream)
        if (flash or ram) and optimize != "fastest":
            require_fit(loaded, room, optimize, stream)
    if form == "c":
        name = c_name(name, model)
        sources = model_sources(loaded, name, optimize, self_test, only_for)
        written = write_sources(sources | (probe_sources(loaded, name, optimize) if probe else {}), output)
    elif form in LAYOUTS:
        name = c_name(name, model)
        files = package_files(loaded, form, name, optimize, self_test, only_for)
        written = write_package(with_probe(files, loaded, form, name, optimize) if probe else files, form, name, output)
    elif form in runtimes.FORMATS:
        if optimize or chip or self_test:
            raise InputError(f"--optimize, --chip and --self-test are for C. Leave them out for {form}.")
        written = [output / f"{name or model.stem}.{form}" if output.is_dir() else output]
        check_writable(written[0], keeping=[model])
        with replacing(written[0]) as draft:
            draft.write_bytes(exported.export(loaded, form))
    else:
        raise InputError(f'There is no format "{form}". Choose from c, {", ".join([*LAYOUTS, *runtimes.FORMATS])}.')
    if json:
        return show.as_json({"files": list(map(str, written))})
    print(f"Wrote {show.names(written)}")
