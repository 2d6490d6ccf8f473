"""edge-ml robustness."""

import logging
from typing import Annotated, Any

from typer import Argument, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError

log = logging.getLogger(__name__)

TITLES = {"macro_f1": "Macro F1", "r2": "R²", "caught": "Anomalies caught", "false_alarms": "False alarms"}
UNSEEN = 2**32
"""Added to a scenario's seed. No --seed reaches that far, so no model was trained on these subjects."""


def ladders(title: str, key: str, faults: list[dict[str, Any]]) -> None:
    rows = []
    for fault in faults:
        steps, shares = fault["steps"], fault["unit"].startswith(("of ", "fast"))
        strengths = ", ".join(f"{step['strength'] * (100 if shares else 1):g}" for step in steps)
        cells = [("-" if step[key] is None else f"{step[key]:.3f}").rjust(6) for step in steps]
        rows.append([fault["fault"], f"{strengths}{'%' * shares} {fault['unit']}", *cells])
    print(f"\n{title}\n")
    show.table(rows)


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
    from edge_ml.model.names import folded, name_and_unit
    from sensors_sim import robustness as trials
    from sensors_sim.faults import CLOCK, LINK, Faults
    from sensors_sim.signals import is_scenario, scenario

    loaded, mix = edge_ml.load(model), None if faults is None else Faults.parse(faults)
    source = scenario(data[0], UNSEEN + seed) if len(data) == 1 and is_scenario(data[0]) else data
    if not isinstance(source, list) and not set(map(folded, loaded.contract.names)) <= {
        folded(name_and_unit(c)[0]) for c in source.columns
    }:
        has, takes = show.names(source.columns[3:-1]), show.names(loaded.contract.names)
        raise InputError(f"The scenario {data[0]} has {has}, but the model takes {takes}. Give recordings of those.")
    report = trials.robustness(loaded, source, mix, block, seed, normal, **reading)
    for note in report["notes"]:
        log.warning(show.plain(note))
    if json:
        return show.as_json(report)
    part = f" of {report['of']:,}" * (report["examples"] < report["of"])
    print(f"With no faults, on {report['examples']:,}{part} examples: {show.figures(report['clean'])}")
    if together := report.get("together"):
        return print(
            f"With these faults: {show.figures(together) or 'no score'}; {together['missing']:.1%} of results missing"
        )
    for key, name in TITLES.items():
        if report["clean"].get(key) is not None:
            ladders(f"{name}, at four strengths of each fault", key, report["faults"])
    travelling = [fault for fault in report["faults"] if fault["fault"] in (*CLOCK, *LINK)]
    samples = f"{report['block']:,} sample{'s' * (report['block'] > 1)}"
    ladders(f"Share of results that the gateway does not give, with {samples} in a message", "missing", travelling)
