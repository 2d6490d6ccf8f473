"""What `gateway --check` prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

from edge_ml.cli import show

if TYPE_CHECKING:
    from gateway.config import Config

SHOWN = 3


def outcome_lines(outcome: dict[str, Any]) -> list[str]:
    lines, samples, results = [], outcome["samples"], outcome["results"]
    for each in samples[:SHOWN]:
        t = "time of arrival" if each["t"] is None else f"t {each['t']}"
        seq = "" if each["seq"] is None else f", seq {each['seq']}"
        block = f"{each['count']:,} samples, the first " * (each["count"] > 1)
        values = ", ".join(f"{name} = {value}" for name, value in each["first"].items())
        lines.append(f"device {each['device']}, {t}{seq}: {block}{values}")
    lines += [f"and {len(samples) - SHOWN:,} more samples"] * (len(samples) > SHOWN)
    lines += [f"{cause}: {detail}" for cause, detail in outcome["causes"].items()]
    lines += [f"result on {each['topic']}: {each['payload']['prediction']}" for each in results[:SHOWN]]
    return lines + [f"and {len(results) - SHOWN:,} more results"] * (len(results) > SHOWN)


def check_gateway(config: "Config", inline: list[str], file: Path | None, json: bool) -> None:
    from gateway.checking import check, read_messages, split_message

    report = check(config, [*(read_messages(file) if file else ()), *map(split_message, inline)])
    if json:
        show.as_json(report)
    else:
        rows = [[r["name"], r["topic"], r["decoder"], r["window"], show.names(r["channels"])] for r in report["routes"]]
        show.table(rows, ["route", "topic", "decoder", "window", "channels"])
        for message in report["messages"]:
            print(f"\n{show.plain(message['topic'])}" + "\n  no route has this topic" * (not message["routes"]))
            for outcome in message["routes"]:
                print(f"  {outcome['route']}: {'taken' if outcome['taken'] else 'not taken'}")
                for line in outcome_lines(outcome):
                    print(f"    {show.plain(line)}")
        tried = f" Messages taken: {report['taken']:,} of {len(report['messages']):,}."
        print("\nThe settings are valid." + (tried if report["messages"] else " Try them with --message."))
    if report["messages"] and not report["taken"]:
        raise Exit(1)
