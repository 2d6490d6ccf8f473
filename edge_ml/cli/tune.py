"""Implements `edge-ml tune`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.events import print_operating_point, rule_in_words
from edge_ml.cli.summaries import describe_model
from edge_ml.files import check_writable

log = logging.getLogger(__name__)

HEADINGS = {
    "false_alarms": ["--false-alarms", "normal with an alarm", "anomalies missed"],
    "sensitivity": ["--sensitivity", "normal at the level alarm", "faults below it"],
    "false_rejections": ["--false-rejections", "known but rejected", "other classes missed"],
}


def print_limits(points: list[dict[str, Any]], headings: list[str]) -> None:
    """Prints what each limit gives. The column of misses is left out if the data has nothing to miss."""
    keys = ["false"] if points[0]["missed"] is None else ["false", "missed"]
    rows = []
    for point in points:
        wanted = "as it was" if point["wanted"] is None else f"{point['wanted']:g}"
        rows.append(["chosen" if point["chosen"] else "", wanted, *(point[key] for key in keys)])
    print("Shares of the examples in these recordings:\n")
    show.table(rows, ["", *headings[: 1 + len(keys)]])
    print()


@opt.reads
def tune(
    model: opt.ModelPath,
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL2", help="The .edgeml file to write.")],
    false_per_hour: Annotated[
        float | None,
        Option(metavar="N", help="For events: miss the fewest within so many false ones. [default: the best F1]"),
    ] = None,
    false_alarms: Annotated[
        float | None,
        Option(metavar="SHARE", help="For a detector: so many normal examples raise an alarm. [default: its own]"),
    ] = None,
    false_rejections: Annotated[
        float | None,
        Option(metavar="SHARE", help="For --unknown: so many known examples are rejected. [default: its own]"),
    ] = None,
    sensitivity: Annotated[
        float | None,
        Option(metavar="FACTOR", help="For a detector's level: 0.25 to 4, where 1 is usual and more alarms sooner."),
    ] = None,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Trade misses against false alarms on new recordings, with no retraining. Only the decision changes."""
    from edge_ml.data import Reading
    from edge_ml.scoring.tuning import tuning_of

    check_writable(output, keeping=[model, *data])
    loaded = edge_ml.load(model)
    given = {"false_per_hour": false_per_hour, "false_alarms": false_alarms, "false_rejections": false_rejections}
    given["sensitivity"] = sensitivity
    tuned, tables, notes = tuning_of(loaded, data, None, given, normal, Reading(**reading))
    tuned.save(output)
    for note in notes:
        log.warning(show.plain(note))
    report = describe_model(tuned)
    if json:
        return show.as_json(report | {"trade_off": tables, "notes": notes})
    for name, headings in HEADINGS.items():
        if name in tables:
            print_limits(tables[name], headings)
    if "false_alarms" in tables:
        before = f", and was from {loaded.facts['threshold']:.4g}" if "threshold" in loaded.facts else ""
        print(f"An example is an anomaly from a score of {report['threshold']:.4g}{before}.")
    if "events" in tables:
        print_operating_point(report["events"])
        print(f"An event was {rule_in_words(describe_model(loaded)['events'])}.")
        print(f"It is now {rule_in_words(report['events'])}.")
    print(f"Wrote {show.plain(output)}. These recordings made the choice, so evaluate it on others.")
