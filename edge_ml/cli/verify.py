"""Implements `edge-ml verify`."""

import logging
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.summaries import pace
from firmware_export.targets.chips import Chip, chip_named, parse_size
from firmware_export.targets.timing import TIMINGS, UNMODELLED

if TYPE_CHECKING:
    from firmware_export.verify.verification import Verification

log = logging.getLogger(__name__)


def trained_mhz(model: "edge_ml.Model", chip: Chip) -> float | None:
    """Returns the clock in MHz that `train` was given, if that was for this chip."""
    cost = model.facts.get("cost")
    if cost and cost["chip"] == chip.name and "clock_hz" in cost and "mhz" in model.facts.get("options", {}):
        return cost["clock_hz"] / 1e6
    return None


def with_pace(verification: "Verification", model: "edge_ml.Model", chip: Chip) -> dict[str, Any]:
    """Returns the report with the share of the processor as `train` counts it. Warns of a model that falls behind."""
    from firmware_export.targets.pace import processor_share

    report = asdict(verification) | {"usual_clock_hz": None if chip.clock_hz else chip.clocked.clock_hz}
    is_for_a_stream = model.gives_events or model.facts.get("options", {}).get("stream")
    if is_for_a_stream and verification.worst_feed is None:
        log.info("This model is made for a stream, so only --stream tells whether it keeps up.")
        return report
    more = 0
    if learning := verification.learning:
        more = max(0, learning.answer_instructions - learning.trained_instructions)
    if level := verification.level:
        more = max(more, level.instructions - level.answer_instructions)
    cycles = verification.cycles * (1 + more / verification.instructions)
    share = processor_share(cycles, model.contract, chip.clocked.clock_hz)
    if share and share > 1:
        log.warning(
            "The model cannot keep up with its rate on this %s. Train with --chip %s, a longer --hop or a lower "
            "--rate, or give a faster --chip or --mhz.",
            chip.name,
            chip.name,
        )
    return report | {"processor_share": share}


def time_rows(report: dict[str, Any]) -> list[list[Any]]:
    rows = []
    is_modelled = report["instructions_unit"] != "cycles"
    counts_instructions = TIMINGS.get(report["core"]) is UNMODELLED
    if is_modelled and not counts_instructions:
        rows.append(["cycles", report["cycles"], f"a model with no wait states, from {report['cycles_basis']}"])
    if report["clock_hz"]:
        clock = f"at {report['clock_hz'] / 1e6:g} MHz; {'modelled' if is_modelled else 'simulated'}, not silicon"
        if counts_instructions:
            clock += ", at one cycle for each instruction"
        rows.append(["milliseconds", f"{report['milliseconds']:,.3f}", clock])
    return rows


def print_learning(learning: dict[str, Any], unit: str, held: str, streams: bool) -> None:
    learn, answer, trained = (
        ("learn_last", "answer_with", "answer") if streams else ("learn", "predict_with", "predict")
    )
    parts = f"with the {held}, the memory's {learning['memory_bytes']:,} and the stack's {learning['stack_bytes']:,}"
    print(f"\nLearning, with {learn} and {answer}:\n")
    show.table(
        [
            ["mismatches", learning["mismatches"], f"in {learning['steps']} steps, and with damaged memories"],
            ["flash bytes", learning["flash_bytes"], "in all, with the trained model"],
            ["RAM bytes", learning["ram_bytes"], parts],
            [unit, learning["learn_instructions"], f"for {learn}"],
            [
                unit,
                learning["answer_instructions"],
                f"for {answer}; {trained} takes {learning['trained_instructions']:,}",
            ],
        ]
    )


def print_level(level: dict[str, Any], unit: str, held: str, learns: bool) -> None:
    memory = ", the memory" if learns else ""
    parts = f"with the {held}{memory}, the alarm's {level['alarm_bytes']:,} and the stack's {level['stack_bytes']:,}"
    print(f"\nThe level, with {level['entry']}:\n")
    show.table(
        [
            ["mismatches", level["mismatches"], f"in the levels and reasons of {level['steps']} steps"],
            ["flash bytes", level["flash_bytes"], "in all, with learning" if learns else "in all, with the prediction"],
            ["RAM bytes", level["ram_bytes"], parts],
            [unit, level["instructions"], f"for a step; the prediction alone takes {level['answer_instructions']:,}"],
        ]
    )


def print_verification(report: dict[str, Any]) -> None:
    unit = report["instructions_unit"]
    goal = f", optimized for {report['optimize']}" if report["optimize"] else ""
    core = f" ({report['core']})" if report["core"] != report["chip"] else ""
    if report["estimated"]:
        core = f" (estimates, with an {report['core']} standing in)"
    print(f"{report['chip']}{core}, emulated; built by {report['compiler']}{goal}\n")

    own = report["examples"] - report["extreme_examples"]
    compared = f"in {own:,} of your examples and {report['extreme_examples']} extreme inputs"
    unwanted = f"float or division code: {show.names(report['float_or_division']) or 'none'}"
    streams = report["entry"] in ("answer", "event")
    held = {"invoke": "arena", "answer": "state", "event": "state"}.get(report["entry"], "window")
    if held == "window" and report["keeps_state"]:
        held = "window and arena"
    work = "one hop and its answer" if streams else "one prediction"
    if report["entry"] == "event":
        work = "one hop in which the classifier runs"
    parts = f"{held} {report['window_bytes']:,} + stack {report['stack_bytes']:,} + statics {report['static_bytes']:,}"
    show.table(
        [
            ["mismatches", report["mismatches"], compared],
            ["flash bytes", report["flash_bytes"], unwanted],
            ["RAM bytes", report["ram_bytes"], parts],
            [unit, report["instructions"], f"for {work}, the mean of {report['counted_examples']:,}"],
            *time_rows(report),
        ]
    )
    print()

    heading = f"{unit}, sampled" if unit == "cycles" or chip_named(report["core"]).needs_qemu else unit
    show.table([list(stage.values()) for stage in report["stages"]], ["stage", "flash bytes", heading])
    added = ", ".join(f"{entry} {size:,}" for entry, size in report["added_flash_bytes"].items())
    entries = f"feed and {report['entry']}" if streams else report["entry"]
    print(f"\nThat is for {entries}. Flash that each other function adds: {added}.")
    if report["entry"] == "invoke" and own > 1 and not report["keeps_state"]:
        from firmware_export.verify.answers import REPEATED_ONE_IN

        print(
            f"predict and run repeat invoke's stages, so they were compared on 1 in {REPEATED_ONE_IN} of your examples."
        )
    whole = "A hop with answer_result" if streams else "run"
    print(f"{whole} takes {report['run_instructions']:,} {unit} and {report['run_stack_bytes']:,} bytes of stack.")
    if streams:
        clock_hz = report["clock_hz"]
        lasting = f" ({1000 * report['worst_feed_cycles'] / clock_hz:,.3f} ms)" if clock_hz else ""
        print(f"The longest call of feed took {report['worst_feed']:,} {unit}{lasting}.")
    if report["instructions_per_second"]:
        print(f"At the model's rate, the stream takes {report['instructions_per_second']:,} {unit} a second.")
    if report["processor_share"]:
        usual = report["usual_clock_hz"]
        print(pace(report["processor_share"], usual or report["clock_hz"], bool(usual)))
    if report["learning"]:
        print_learning(report["learning"], unit, held, streams)
    if report["level"]:
        print_level(report["level"], unit, held, bool(report["learning"]))


def board_time_rows(report: dict[str, Any]) -> list[list[Any]]:
    def timed(entry: str) -> str:
        return f"one hop of feed and {entry}" if entry in ("answer", "event") else entry

    rows = []
    if report["milliseconds"] is not None:
        mean = f"by the board's clock, for {timed(report['entry'])}; the longest {report['longest_milliseconds']:,.3f}"
        rows.append(["milliseconds", report["milliseconds"], mean])
    if report["longest_feed_milliseconds"] is not None:
        rows.append(["milliseconds", report["longest_feed_milliseconds"], "likewise, for the longest call of feed"])
    if modelled := report["modelled"]:
        work = timed(modelled["entry"]) + (" in which the classifier runs" if modelled["entry"] == "event" else "")
        stand_in = f" with an {modelled['core']} standing in" if modelled["estimated"] else ""
        origin = f"modelled{stand_in}, not silicon, for {work}: {modelled['chip']}"
        if modelled["clock_hz"]:
            rows.append(["milliseconds", modelled["milliseconds"], f"{origin} at {modelled['clock_hz'] / 1e6:g} MHz"])
        else:
            rows.append(["cycles", modelled["cycles"], f"{origin}; --mhz gives a time"])
    return rows


def print_board(report: dict[str, Any]) -> None:
    print(f"{show.plain(report['port'])} holds this model, optimized for {report['optimize']}\n")
    own = report["examples"] - report["extreme_examples"]
    compared = f"in {own:,} of your examples and {report['extreme_examples']} made-up inputs"
    rows = [["mismatches", report["mismatches"], compared], *board_time_rows(report)]
    if report["retries"] or report["resets"]:
        rows.append(["retries", report["retries"], f"and {show.counted(report['resets'], 'reset')} of the board"])
    show.table(rows)
    parts = dict.fromkeys(name.partition(".")[0] for name in report["compared"])
    print(f"\nEvery integer was compared, in: {show.names(parts)}.")
    if report["first_mismatch"]:
        print(report["first_mismatch"])
        print("If verify without --port finds none, suspect the board's stack, its compiler's flags or edited C.")
    if report["milliseconds"] is None:
        print("The board gave no time. Check its `now` and `ticks_per_second`.")


@opt.reads
def verify(
    model: opt.ModelPath,
    data: opt.OptionalData = None,
    chip: Annotated[
        str | None,
        Option(
            help=f"One of {opt.CHIP_NAMES}; cortex-m0 is also for the M0+. "
            "[default: cortex-m0; with --port, what the board says]"
        ),
    ] = None,
    port: Annotated[
        str | None, Option(metavar="DEVICE", help="Check the board on this serial port, which runs `export --probe`.")
    ] = None,
    baud: Annotated[int | None, Option(help="With --port: its speed. [default: 115200]")] = None,
    source: Annotated[Path | None, Option(exists=True, help="Check this exported C, and not a fresh export.")] = None,
    optimize: Annotated[
        str | None,
        Option(
            help="speed, size, or fastest if that fits. [default: what the model's budget was met with, else speed]"
        ),
    ] = None,
    flash: Annotated[
        str | None, Option(metavar="SIZE", help="Refuse a model that needs more flash, as in 16k.")
    ] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="Refuse a model that needs more RAM, as in 2048.")] = None,
    mhz: opt.Mhz = None,
    stream: Annotated[
        bool, Option("--stream", help="Check and measure NAME_feed with NAME_answer or NAME_event.")
    ] = False,
    block: Annotated[int | None, Option(help="With --stream: feed so many samples at a time. [default: 1]")] = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Run the C on an emulated chip or on your board, compare every output with the reference, and measure its cost."""
    from firmware_export.verify.verification import verify as verify_on

    if port and (source or optimize or flash or ram or block is not None):
        raise edge_ml.InputError(
            "--source, --optimize, --flash, --ram and --block are for an emulated chip. Leave them out with --port."
        )
    if baud is not None and not port:
        raise edge_ml.InputError("--baud is for --port. Give both.")
    if block is not None and not stream:
        raise edge_ml.InputError("--block is for --stream. Give both.")
    if stream and block is None:
        block = 1
    loaded = edge_ml.load(model)
    target = chip_named(chip or "cortex-m0").within(parse_size(flash, "--flash"), parse_size(ram, "--ram"))
    target = target.at(trained_mhz(loaded, target) if mhz is None else mhz)
    batches: Iterable[Any] = ()
    if data:
        from edge_ml.data import Reading, examples_for

        examples = examples_for(loaded, data, reading=Reading(**reading))
        batches = (examples[examples.starts.argsort()] if loaded.graph.states else examples).counts(loaded.contract)
    if port:
        from edge_ml.ports import open_port
        from firmware_export.probe.verification import verify_board

        with open_port(port, baud) as opened:
            report = asdict(verify_board(loaded, opened, batches, target if chip else None, mhz, stream))
    else:
        report = with_pace(verify_on(loaded, target, batches, source, optimize, block=block), loaded, target)
    if json:
        show.as_json(report)
    elif port:
        print_board(report)
    else:
        print_verification(report)
    raise Exit(1 if report["mismatches"] else 0)
