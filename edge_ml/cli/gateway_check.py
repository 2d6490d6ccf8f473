"""Prints the report of `edge-ml gateway --check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

from edge_ml.cli import show

if TYPE_CHECKING:
    from gateway.config import Config

SHOWN = 3
"""This many of a message's samples, and of its results, are printed."""


def sample_line(sample: dict[str, Any]) -> str:
    t = "time of arrival" if sample["t"] is None else f"t {sample['t']}"
    seq = "" if sample["seq"] is None else f", seq {sample['seq']}"
    block = f"{sample['count']:,} samples, the first " if sample["count"] > 1 else ""
    values = ", ".join(f"{name} = {value}" for name, value in sample["first"].items())
    return f"device {sample['device']}, {t}{seq}: {block}{values}"


def outcome_lines(outcome: dict[str, Any]) -> list[str]:
    samples = outcome["samples"]
    results = outcome["results"]
    lines = [sample_line(sample) for sample in samples[:SHOWN]]
    if len(samples) > SHOWN:
        lines.append(f"and {len(samples) - SHOWN:,} more samples")
    lines += [f"{cause}: {detail}" for cause, detail in outcome["causes"].items()]
    lines += [f"result on {each['topic']}: {each['payload']['prediction']}" for each in results[:SHOWN]]
    if len(results) > SHOWN:
        lines.append(f"and {len(results) - SHOWN:,} more results")
    return lines


def print_check(report: dict[str, Any]) -> None:
    rows = [[r["name"], r["topic"], r["decoder"], r["window"], show.names(r["channels"])] for r in report["routes"]]
    show.table(rows, ["route", "topic", "decoder", "window", "channels"])
    for route in report["routes"]:
        if route["learn"]:
            print(f"On {route['name']}, each new device learns its normal from its first {route['learn']:,} windows.")
    for message in report["messages"]:
        print(f"\n{show.plain(message['topic'])}")
        if not message["routes"]:
            print("  no route has this topic")
        for outcome in message["routes"]:
            print(f"  {outcome['route']}: {'taken' if outcome['taken'] else 'not taken'}")
            for line in outcome_lines(outcome):
                print(f"    {show.plain(line)}")
    taken = f"Messages taken: {report['taken']:,} of {len(report['messages']):,}."
    if report["failures"]:
        print(f"\n{taken}", *map(show.plain, report["failures"]), sep="\n")
    elif report["messages"]:
        print(f"\nThe settings are valid. {taken}")
    else:
        print("\nThe settings are valid. Try them with --message.")


def check_gateway(config: "Config", inline: list[str], file: Path | None, json: bool) -> None:
    from gateway.checking import check, read_messages, split_message

    report = check(config, [*(read_messages(file) if file else ()), *map(split_message, inline)])
    if json:
        show.as_json(report)
    else:
        print_check(report)
    if report["failures"]:
        raise Exit(1)
