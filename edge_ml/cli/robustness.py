"""Implements `edge-ml robustness`."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import figures
from edge_ml.errors import InputError

log = logging.getLogger(__name__)

TITLES = {"macro_f1": "Macro F1", "r2": "R²", "caught": "Anomalies caught", "false_alarms": "False alarms"}
UNSEEN = 2**32
"""This is added to a scenario's seed. No --seed reaches that far, so no model was trained on these subjects."""


def print_by_strength(title: str, key: str, faults: list[dict[str, Any]]) -> None:
    """Prints a row for each fault, with the figure `key` at each of its strengths."""
    rows = []
    for fault in faults:
        steps = fault["steps"]
        if fault["unit"].startswith(("of ", "fast")):  # a share
            strengths = ", ".join(f"{step['strength'] * 100:g}" for step in steps) + "%"
        else:
            strengths = ", ".join(f"{step['strength']:g}" for step in steps)
        cells = [("-" if step[key] is None else f"{step[key]:.3f}").rjust(6) for step in steps]
        rows.append([fault["fault"], f"{strengths} {fault['unit']}", *cells])
    print(f"\n{title}\n")
    show.table(rows)


def print_robustness(report: dict[str, Any]) -> None:
    from sensors_sim.faults import CLOCK, LINK

    part = f" of {report['of']:,}" if report["examples"] < report["of"] else ""
    print(f"With no faults, on {report['examples']:,}{part} examples: {figures(report['clean'])}")
    if together := report.get("together"):
        print(f"With these faults: {figures(together) or 'no score'}; {together['missing']:.1%} of results missing")
        return
    for key, name in TITLES.items():
        if report["clean"].get(key) is not None:
            print_by_strength(f"{name}, at four strengths of each fault", key, report["faults"])
    in_transit = [fault for fault in report["faults"] if fault["fault"] in (*CLOCK, *LINK)]
    samples = show.counted(report["block"], "sample")
    title = f"Share of results that the gateway does not give, with {samples} in a message"
    print_by_strength(title, "missing", in_transit)


def check_scenario(name: str, columns: Sequence[str], channels: Sequence[str]) -> None:
    """Refuses a scenario that lacks one of the model's channels."""
    from edge_ml.model.names import folded, name_and_unit

    offered = {folded(name_and_unit(column)[0]) for column in columns}
    if not set(map(folded, channels)) <= offered:
        has = show.names(columns[3:-1])  # between recording, subject and t, and the label
        takes = show.names(channels)
        raise InputError(f"The scenario {name} has {has}, but the model takes {takes}. Give recordings of those.")


@opt.reads
def robustness(
    model: opt.ModelPath,
    data: Annotated[
        list[str],
        Argument(metavar="DATA", help="Recordings that it was not trained on, or a scenario.", show_default=False),
    ],
    faults: Annotated[
        str | None, Option(metavar="NAME=STRENGTH,...", help="Score these together instead: noise=0.1,loss=0.02.")
    ] = None,
    block: Annotated[
        int | None, Option(min=1, max=10_000, help="Samples in a message. [default: a tenth of a second's]")
    ] = None,
    seed: opt.Seed = 0,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Show how a model's score falls as each fault of a sensor or its link grows."""
    from sensors_sim import robustness as trials
    from sensors_sim.faults import Faults
    from sensors_sim.signals import is_scenario, scenario

    loaded = edge_ml.load(model)
    mix = None if faults is None else Faults.parse(faults)
    source = scenario(data[0], UNSEEN + seed) if len(data) == 1 and is_scenario(data[0]) else data
    if not isinstance(source, list):
        check_scenario(data[0], list(source.columns), loaded.contract.names)
    report = trials.robustness(loaded, source, mix, block, seed, normal, **reading)
    for note in report["notes"]:
        log.warning(show.plain(note))
    if json:
        return show.as_json(report)
    print_robustness(report)
