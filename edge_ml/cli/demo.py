"""Implements `edge-ml demo`."""

import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.scores import figures, print_validation
from edge_ml.cli.summaries import headline, pace
from edge_ml.cli.verify import print_verification, with_pace
from edge_ml.files import check_writable, replacing

CHIP = "cortex-m0"
MOTOR_WINDOW = 256
STREAM_SECONDS = 6
VERIFIED_EXAMPLES = 500
MAX_CHANGES_SHOWN = 24


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


@opt.reads
def demo(
    data: opt.OptionalData = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the model and its C are left.")] = Path(
        "edge-ml-demo"
    ),
    kind: opt.Kind = "auto",
    task: opt.Task = None,
    window: opt.Window = None,
    hop: opt.Hop = None,
    time_limit: opt.TimeLimit = None,
    seed: opt.Seed = 0,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Run the whole path, on simulated motors or on your recordings: train, export, verify and stream."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker and the gateway are ended too
    settings = {"model": kind, "task": task, "window": window, "hop": hop, "seed": seed, "time_limit": time_limit}
    with redirect_stdout(sys.stderr) if json else nullcontext():
        report = whole_path(data, output, settings, reading)
    if json:
        show.as_json(report)
    raise Exit(0 if report["passed"] else 1)


def change_printer() -> Callable[[dict[str, Any]], None]:
    """Returns a function that takes each result, and prints it if the device's answer has changed."""
    latest: dict[str, object] = {}
    shown = 0

    def on_result(result: dict[str, Any]) -> None:
        nonlocal shown
        changed = latest.get(result["device"]) != result["prediction"]
        if changed and shown < MAX_CHANGES_SHOWN:
            print(f"  {result['device']}  t={result['t']:<12.2f} {show.plain(result['prediction'])}", flush=True)
            shown += 1
        latest[result["device"]] = result["prediction"]

    return on_result


def whole_path(
    data: list[Path] | None, folder: Path, settings: dict[str, Any], reading: dict[str, Any]
) -> dict[str, Any]:
    from edge_ml.data import Reading, examples_for
    from firmware_export.codegen.source import model_sources, write_sources
    from firmware_export.targets.chips import CHIPS
    from firmware_export.verify.verification import verify
    from sensors_sim.fleet.demo import run_demo
    from sensors_sim.scenarios.motor import motor

    path = folder / "model.edgeml"
    check_writable(path, keeping=data or ())
    if not data:
        heading("Simulate vibration of motors, healthy and faulty")
        data = [folder / "motor.csv"]
        settings["window"] = settings["window"] or MOTOR_WINDOW
        with replacing(data[0]) as draft:
            motor(settings["seed"]).to_csv(draft, index=False)
        print(f"Wrote {data[0]}")

    heading("Train")
    model = edge_ml.train(data, chip=CHIP, stream=True, **settings, **reading)
    model.save(path)
    validation = dict(model.facts["validation"])
    print_validation(validation)

    heading("Export C, and verify it on an emulated Cortex-M0")
    header, source = write_sources(model_sources(model, "model"), folder)
    examples = examples_for(model, data, reading=Reading(**reading))
    sample = examples[:: 1 + len(examples) // VERIFIED_EXAMPLES]
    chip = with_pace(verify(model, CHIPS[CHIP], sample.counts(model.contract), source, block=1), model, CHIPS[CHIP])
    print_verification(chip)

    heading("Stream the recordings through a broker and the gateway (a line when a device's answer changes)")
    live = run_demo(path, examples.recordings, STREAM_SECONDS, change_printer())

    heading("Summary")
    cost = (
        f"{chip['flash_bytes']:,} bytes of flash, {chip['ram_bytes']:,} of RAM, {chip['instructions']:,} instructions"
    )
    share = chip["processor_share"]
    equal = f"{live.equal:,} of {live.expected:,} results equal `edge-ml predict`"
    show.table(
        [
            ["Model", headline(model)],
            ["Validation", figures(validation) or "none"],
            ["Cortex-M0", f"{chip['mismatches']} mismatches; {cost} for a hop (emulated)"],
            ["Pace", pace(share, chip["usual_clock_hz"], is_usual=False) if share else "The rate is not known."],
            ["Gateway", f"{equal}; {live.devices} devices, {live.broker}, {live.engine} engine"],
            ["In firmware", "give each sample to model_feed; when that returns 1, call model_answer"],
            ["Yours to read", show.names([path, header, source])],
        ]
    )
    passed = not chip["mismatches"] and live.equal == live.expected == live.results
    return {"passed": passed, "validation": validation, "verify": chip, "gateway": asdict(live), "folder": str(folder)}
