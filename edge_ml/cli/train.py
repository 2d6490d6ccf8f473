"""Implements `edge-ml train`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import print_front, print_held_out
from edge_ml.cli.show import spelled
from edge_ml.cli.summaries import describe_model, headline, print_cost, print_testing
from edge_ml.files import check_writable
from edge_ml.stages.options import RECORDS, plain_type

BUDGET = {
    "chip": Annotated[str | None, Option(help=f"Measure on one of {opt.CHIP_NAMES}.")],
    "flash": Annotated[str | None, Option(metavar="SIZE", help="The most flash for the model, as in 16k.")],
    "ram": Annotated[str | None, Option(metavar="SIZE", help="The most RAM, with the window, as in 2k.")],
    "instructions": Annotated[int | None, Option(help="The most for one prediction; on atmega328p, cycles.")],
    "stream": Annotated[
        bool | None,
        Option("--stream", help="The limits are for NAME_feed and NAME_answer, over one hop, as with --events."),
    ],
    "mhz": opt.Mhz,
    "optimize": Annotated[
        str | None, Option(help="Write the C for speed, size, or fastest if that fits. [default: speed if that fits]")
    ],
}


def declared_groups() -> dict[str, dict[str, Any]]:
    """Returns the options of the parts under their titles. One that a record inherits stays under its first title."""
    groups: dict[str, dict[str, Any]] = {}
    for name, each in opt.DECLARED.items():
        title = next(record.title for record in RECORDS if each in record.declared())
        groups.setdefault(title, {})[name] = Annotated[plain_type(each) | None, opt.declared(name)]
    return groups


@opt.reads
@opt.adding("options", {"The chip and its budget": BUDGET} | declared_groups())
def train(
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .edgeml file to write.")],
    json: opt.Json = False,
    *,
    options: dict[str, Any],
    reading: opt.Reading,
) -> None:
    """Learn a model from recordings."""
    from edge_ml.scoring import unfound

    check_writable(output, keeping=data)
    logging.getLogger(unfound.__name__).disabled = not json  # the printed report starts with that warning
    trained = edge_ml.train(data, **options, **reading)
    trained.save(output)
    report: dict[str, Any] = describe_model(trained)
    report["command"] = command(data, output, trained.facts["options"] | reading)
    report["notes"] = unfound.unfound_notes(trained)
    if json:
        return show.as_json(report)
    for note in report["notes"]:
        print(f"{note}\n")
    if report.get("search", {}).get("front") and report["search"]["tried"] > 1:
        print_front(report["search"])
    print_held_out(report)
    print_testing(report)
    if "search" in report:
        print(f"\nThis builds the same model again, with no search:\n\n  {show.plain(report['command'])}")
    print(f"\nWrote {output}: {headline(trained)}.")
    print_cost(report)


def command(data: list[Path], output: Path, options: dict[str, Any]) -> str:
    """Returns the command line that trains the same model again."""
    return f"{shlex.join(['edge-ml', 'train', *map(str, data), '-o', str(output)])} {spelled(options)}"
