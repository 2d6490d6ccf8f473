"""Describes a model for the commands' output."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import edge_ml
from edge_ml.cli import show
from edge_ml.cli.events import print_counts, rule_in_words, trigger_in_words
from edge_ml.cli.scores import figures, print_held_out, print_scores
from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS, unit_of

if TYPE_CHECKING:
    from edge_ml.model import Interface

MOST_NAMED = 12
"""More targets than this are counted, and more channels of one scale share a line."""


def headline(model: "edge_ml.Model") -> str:
    return f"{show.plain(model.facts.get('kind'))}; {purpose(model)}"


def purpose(model: "Interface") -> str:
    from edge_ml.model import Task

    contract = model.contract
    rate = f" at {contract.rate_hz:g} Hz" if contract.rate_hz else ""
    source = f"windows of {contract.window} samples{rate}, hop {contract.hop}" if contract.window > 1 else "single rows"
    is_numbered = list(model.labels) == list(range(len(model.labels)))
    if model.task == Task.REGRESS and is_numbered:
        answers = "1 value" if len(model.labels) == 1 else f"{len(model.labels)} values"
    elif model.task in (Task.REGRESS, Task.ANOMALY) and len(model.labels) <= MOST_NAMED:
        answers = show.names(model.labels)
    else:
        answers = f"{len(model.labels)} {model.task.traits.noun}"
    channels = "1 channel" if len(contract.channels) == 1 else f"{len(contract.channels)} channels"
    if model.events:
        answers = f"events of {show.counted(len(model.event_labels), 'kind')}"
    return f"{answers} from {channels}, on {source}"


def describe_interface(model: "Interface") -> dict[str, Any]:
    contract = asdict(model.contract)
    inputs = contract | {"channels": model.contract.names, "counts": contract["channels"]}
    if model.layout.states:
        inputs["state_values"] = model.layout.words
    return inputs | {
        key: part for key, part in model.description.items() if key in ("task", "labels", "events", "alarm")
    }


def describe_model(model: "edge_ml.Model") -> dict[str, Any]:
    ops = Counter(node.op.kind for node in model.graph.nodes)
    own: dict[str, Any] = {"id": model.id, "file_bytes": len(model.content), "ops": ops}
    if model.learning:
        own["learning"] = {"slots": model.learning.head.slots, "memory_bytes": model.learning.memory.size}
    if model.events:
        own["events"] = {**model.facts.get("events", {}), **asdict(model.events)}
    if lessons := model.facts.get("lessons"):
        own["lessons"] = [memory["taught"] for memory in lessons["memories"]]
    return model.facts | describe_interface(model) | own


def pace(share: float, clock_hz: int, is_usual: bool) -> str:
    """Returns a sentence on how much of the processor a model takes."""
    clock = f"{clock_hz / 1e6:g} MHz" + (" (usual for this core; --mhz gives yours)" if is_usual else "")
    percent = f"{100 * share:.3g}" if share < 1 else f"{100 * share:,.0f}"
    return f"At {clock}, an answer for every hop takes {percent}% of the processor."


def print_cost(report: dict[str, Any]) -> None:
    """Prints what the model costs on its chip, its memory, and what --unknown costs in rejected input."""
    if learning := report.get("learning"):
        room = show.counted(learning["slots"], "operating state" if report["task"] == "anomaly" else "prototype")
        print(f"It can learn where it runs, in a memory of {learning['memory_bytes']:,} bytes for {room}.")
    if cost := report.get("cost"):
        unit = unit_of(cost["chip"])
        hop = " for a hop and its answer" if report.get("options", {}).get("stream") else ""
        memory = f"{cost['flash_bytes']:,} bytes of flash, {cost['ram_bytes']:,} of RAM"
        where = f"On an emulated {cost['chip']}"
        if (board := BOARDS.get(cost["chip"])) and board.is_xtensa:
            where = f"Estimates for an {cost['chip']}, from an emulated {board.core} that stands in"
        print(f"{where}: {memory}, {cost['instructions']:,} {unit}{hop}.")
        if cost.keys() >= {"processor_share", "clock_hz"}:
            is_usual = cost["chip"] in CHIPS and "mhz" not in report.get("options", {})
            print(pace(cost["processor_share"], cost["clock_hz"], is_usual))
    if rate := report.get("false_rejections"):
        print(f'It answers "unknown" for about {100 * rate:g}% of input of known classes, which the scores leave out.')


def print_testing(report: dict[str, Any]) -> None:
    if report.get("testing", {}).get("examples"):
        before = ", before it was tuned" if "tuned_from" in report else ""
        print(f"\nScores on the test folder, which was kept out of training{before}.")
        if events := report["testing"].get("events"):
            print_counts("Events", events)
            print(f"Single windows: {figures(report['testing'])}")
        else:
            print_scores(report["testing"])


def print_model(title: str, report: dict[str, Any]) -> None:
    labels = list(report["labels"])
    is_numbered = len(labels) > MOST_NAMED and labels == list(range(len(labels)))
    print(f"{title}\nid {report['id']}\nlabels: {f'0 to {labels[-1]}' if is_numbered else show.names(labels)}")
    if values := report.get("state_values"):
        print(f"state: {show.counted(values, 'value')}, kept from one window to the next, and started anew after a gap")
    if missed := report.get("never_found"):
        print(f"never finds: {show.names(missed)}")
    if report.get("features"):
        pca = f"; PCA {report['pca']}" if report.get("pca") else ""
        print(f"features: {show.names(report['features'])}{pca}")
    if learned := report.get("learned"):
        print(f"learned: {show.counted(learned['windows'], 'window')}, by the model {learned['model']}")
    if rule := report.get("events"):
        print(f"events: {rule_in_words(rule)}\ntrigger: {trigger_in_words(rule['trigger'], report['counts'])}")
    if report.get("poor_lesson"):
        print("lesson: poor, so its prediction may miss faults; go by its level")
    if alarm := report.get("alarm"):
        watched = show.counted(len(alarm["channels"]), "channel")
        print(f"level: sensitivity {alarm['sensitivity'] / 100:g}; its reasons come from {watched}")
    if "tuned_from" in report:
        print(f"tuned: from the model {show.plain(report['tuned_from'])}")
    zero = report["counts"][0].get("zero")
    plus_zero = f" {'-' if zero < 0 else '+'} {abs(zero)}" if zero else ""
    print(f"\nCounts have {report['bits']} bits: count = (value - offset) / step{plus_zero}\n")
    rows = [
        [each["name"], each["unit"], f"{each['offset']:.9g}", f"{each['step']:.9g}", show.names(each["states"])]
        for each in report["counts"]
    ]
    if len(rows) > MOST_NAMED and all(row[1:] == rows[0][1:] for row in rows):
        rows = [[f"{rows[0][0]} to {rows[-1][0]}", *rows[0][1:]]]
    show.table(rows, ["channel", "unit", "offset", "step", ""])
    if report.keys() & {"validation", "learning"}:
        print()
    print_held_out(report)
    print_testing(report)
    print_cost(report)
