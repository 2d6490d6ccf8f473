"""Implements `edge-ml simulate`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError
from edge_ml.files import as_text, check_writable, replacing

if TYPE_CHECKING:
    from sensors_sim.fleet.plan import Plan
    from sensors_sim.fleet.scoring import Score

log = logging.getLogger(__name__)

SOURCES = "Recordings; motor, wearable, room or FILE.py:FUNCTION; or a fleet's TOML file."


@opt.reads
@opt.connects
def simulate(
    context: Context,
    sources: Annotated[list[str], Argument(metavar="SOURCE", help=SOURCES)],
    devices: Annotated[int | None, Option(help="How many. [default: 1; for a scenario with -o, 8 or 16]")] = None,
    seconds: Annotated[
        float | None,
        Option(help="Of signal for each device; for a scenario with -o, for each recording. [default: by the source]"),
    ] = None,
    speed: Annotated[float | None, Option(help="Times real time; 0 is as fast as it can. [default: 1]")] = None,
    payload: Annotated[
        str | None, Option(help="json, nested, rows, int16, value, senml or edge-impulse. [default: json]")
    ] = None,
    topic: Annotated[str | None, Option(help="With {device} in it. [default: sensors/{device}/data]")] = None,
    block: Annotated[int | None, Option(help="Samples in a message. [default: a tenth of a second's]")] = None,
    scale: Annotated[float | None, Option(help="What 1 stands for in int16. [default: 0.001]")] = None,
    rest: Annotated[
        float | None, Option(metavar="SECONDS", help="Play takes as one stream, with up to twice this rest between.")
    ] = None,
    shaft_speed: Annotated[
        str | None,
        Option(metavar="TIMES", help="motor: times its rated speed; in turn as 0.6,0.8,1; a run-up as 0.5..1."),
    ] = None,
    faults: Annotated[str | None, Option(help="Such as noise=0.1,loss=0.02.")] = None,
    truth: Annotated[bool | None, Option("--truth", help="Publish the true labels too, for record.")] = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="The model that answers, to score or to run.")] = None,
    chip: Annotated[str | None, Option(help="Run the model on this emulated chip, and publish results.")] = None,
    score: Annotated[bool | None, Option("--score/--no-score", help="Hold the results against the truth.")] = None,
    normal: Annotated[
        str | None, Option(metavar="LABEL", help="What is no alarm, or several with commas. [default: normal]")
    ] = None,
    wait: Annotated[float | None, Option(metavar="SECONDS", help="For each further result. [default: 5]")] = None,
    min_accuracy: Annotated[float | None, Option(metavar="SHARE", help="Exit 1 below this.")] = None,
    max_false_alarms: Annotated[float | None, Option(metavar="N", help="Exit 1 above so many an hour.")] = None,
    max_detect_seconds: Annotated[float | None, Option(help="Exit 1 if the median time to detect is longer.")] = None,
    max_missing: Annotated[float | None, Option(metavar="SHARE", help="Exit 1 if more results are missing.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.csv", help="Write labelled recordings instead.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="The same seed gives the same signals. [default: 0]")] = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
    access: opt.Access,
) -> None:
    """Play a fleet of MQTT devices and score its results, or write a scenario to a file."""
    from edge_ml.data import Reading
    from edge_ml.settings import converted
    from gateway.config import Access
    from sensors_sim.fleet.plan import is_plan, planned
    from sensors_sim.fleet.simulation import Fleet

    given = opt.given(context, "sources", *opt.READING, *opt.ACCESS)
    if output:
        given["score"] = False
    plan = planned(sources, **given)
    if output:
        inputs = [*sources, *(source for group in plan.group for source in group.sources)]
        check_writable(output, keeping=map(Path, inputs))
        scenario_name = None if is_plan(sources) else plan.group[0].scenario
        rows = write(plan, scenario_name, subjects=devices, reading=reading, output=output)
        return show.as_json({"rows": rows}) if json else print(f"Wrote {rows:,} rows to {output}")
    broker = converted(access, Access, "The options")
    outcome = Fleet(plan, Reading(**reading)).run(broker)
    if outcome.late_seconds > 1:
        log.warning(
            "Messages were up to %.1f seconds late: the machine could not keep that pace.", outcome.late_seconds
        )
    if json:
        show.as_json(asdict(outcome))
    else:
        print(f"Sent {outcome.messages:,} messages to {broker.broker} in {outcome.seconds:.1f} seconds")
        if outcome.score and outcome.score.results:
            show_score(outcome.score)
    failures = outcome.score.failures if outcome.score else []
    for failure in failures:
        log.error(show.plain(failure))
    raise Exit(bool(failures))


def write(plan: "Plan", name: str | None, subjects: int | None, reading: dict[str, Any], output: Path) -> int:
    """Writes the recordings of the scenario `name`, or else what the fleet's devices would sense. Returns the rows."""
    import pandas as pd

    from edge_ml.data import Reading
    from sensors_sim.faults import LINK, in_sensor
    from sensors_sim.fleet.replay import as_recordings
    from sensors_sim.fleet.simulation import Fleet
    from sensors_sim.signals import scenario

    if on_link := [fault for group in plan.group for fault in LINK if getattr(group.faults, fault)]:
        if name:
            raise InputError(
                f"The fault {on_link[0]} is one of the link, and a file has none. Use simulate and record."
            )
        log.warning("The faults of the link are left out.")
    if name:
        clean = scenario(name, plan.seed, subjects, plan.seconds, plan.group[0].shaft_speed)
        frame = in_sensor(clean, plan.group[0].faults, plan.seed).drop(columns="true_t")
    else:
        for group in plan.group:
            if group.scenario:  # its model may be yet to be trained, on this very file
                group.model = group.chip = None
        parts = list(map(as_recordings, Fleet(plan, Reading(**reading)).timelines))
        if len({frozenset(part.columns) for part in parts}) > 1:
            raise InputError("The fleet's groups have different channels, so they do not go into one file.")
        frame = pd.concat(parts)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map({text: as_text(text) for text in frame[column].unique()})
    with replacing(output) as draft:
        frame.rename(columns=as_text).to_csv(draft, index=False)
    return len(frame)


def show_score(score: "Score") -> None:
    rows = [["Results", f"{score.results:,} of {score.expected:,}; {score.missing:,} missing"]]
    if score.learning:
        rows += [["Learning", f"{score.learning:,} results, which are not judged"]]
    if score.accuracy is not None:
        rows += [["Accuracy", f"{score.accuracy:.3f}"]]
    if score.false_alarms_per_hour is not None:
        share = "" if score.false_alarm_share is None else f"; {score.false_alarm_share:.1%} of normal windows"
        rows += [["False alarms", f"{score.false_alarms:,}, or {score.false_alarms_per_hour:,.1f} an hour{share}"]]
    if score.events:
        times = {"median": score.detect_seconds, "slowest": score.slowest_detect_seconds}
        said = [f"{name} {seconds:,.2f} s" for name, seconds in times.items() if seconds is not None]
        rows += [["Time to detect", "; ".join([*said, f"{score.undetected:,} of {score.events:,} events undetected"])]]
    show.table(rows)
