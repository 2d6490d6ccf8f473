"""What the commands print for people."""

import json
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def plain(text: object) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def cell(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else plain(value)
    return (
        f"{value:,}"
        if isinstance(value, int)
        else f"{value:.3f}"
        if value == 0 or abs(value) >= 0.01
        else f"{value:.2g}"
    )


def table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> None:
    """Numbers to the right, text to the left."""
    rows = list(rows)
    cells = [[cell(value) for value in row] for row in ([header] if header else []) + rows]
    numeric = [any(isinstance(value, int | float) for value in column) for column in zip(*rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=False))
        print("  " + "  ".join(aligned).rstrip())


def as_json(report: dict[str, Any]) -> None:
    print(json.dumps(report))


def names(items: Iterable[object]) -> str:
    return ", ".join(map(plain, items))


FIGURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "rmse": "RMSE",
    "r2": "R²",
    "auc": "AUC",
    "f1": "F1 of anomalies",
    "false_alarms": "false alarms",
    "silhouette": "silhouette",
    "adjusted_rand": "adjusted Rand",
}


def figures(report: dict[str, Any]) -> str:
    return ", ".join(f"{name} {cell(report[key])}" for key, name in FIGURES.items() if report.get(key) is not None)


def scores(report: dict[str, Any]) -> None:
    print(f"On {report['examples']:,} examples: {figures(report)}\n")
    parts = report.get("classes") or report.get("targets") or report["clusters"]
    numbers = [[number] * ("confusion" in report) for number in range(1, len(parts) + 1)]
    rows = [
        [*number, *(part | {"label": str(part["label"])}).values()] for number, part in zip(numbers, parts, strict=True)
    ]
    table(
        rows, [""] * len(numbers[0]) + [{"label": "", "f1": "F1"}.get(key, FIGURES.get(key, key)) for key in parts[0]]
    )
    if "confusion" in report:
        print("\nConfusion matrix: a row for each true class, a column for each predicted one\n")
        matrix = [
            [*row[:2], *(n or "." for n in counts)] for row, counts in zip(rows, report["confusion"], strict=True)
        ]
        table([["", "", *range(1, len(rows) + 1)], *matrix])


def validation(report: dict[str, Any]) -> None:
    if not report["examples"]:
        print("Not validated: there are too few examples to hold any out.")
        return
    if folds := report.get("folds"):
        print(f"Validation of the integer model in {folds} fold{'s' * (folds > 1)}, {report['kept_apart']} kept apart.")
    if report.get("split_by_time"):
        print(f"Split by time instead, as they have too few {report['kept_apart']}: {names(report['split_by_time'])}.")
    if report.get("too_short"):
        print(f"Trained on but not validated, as they are too short to split: {names(report['too_short'])}.")
    scores(report)


def front(search: dict[str, Any], spelled: Callable[[dict[str, Any]], str]) -> None:
    how = (
        f"measured on an emulated {search['chip']}" if search["chip"] else "estimated for a Cortex-M0; --chip measures"
    )
    print(f"Of {search['tried']} models, these are worth their cost ({how}). To take one, add its options.\n")
    rows = []
    for point in search["front"]:
        own = {
            key: value
            for key, value in point["options"].items()
            if key not in ("task", "chip", "flash", "ram", "instructions")
        }
        figures = [point[key] for key in ("score", "flash_bytes", "ram_bytes", "instructions")]
        rows.append(["chosen" * point["chosen"], *figures, spelled(own)])
    table(rows, ["", "score", "flash", "RAM", "instructions", "options"])
    print("\nThose scores only rank. The ones below come from examples that the choice did not see.\n")


def cost(report: dict[str, Any]) -> None:
    if figures := report.get("cost"):
        unit = "cycles" if figures["chip"].startswith("atmega") else "instructions"
        print(
            "On an emulated {chip}: {flash_bytes:,} bytes of flash, {ram_bytes:,} of RAM, {instructions:,}".format(
                **figures
            ),
            f"{unit}.",
        )
    if rate := report.get("false_rejections"):
        print(f'It answers "unknown" for about {100 * rate:g}% of input of known classes, which the scores leave out.')


def verification(report: dict[str, Any]) -> None:
    unit, goal = report["instructions_unit"], f", optimized for {report['optimize']}" * bool(report["optimize"])
    print(f"{report['chip']}, emulated; built by {report['compiler']}{goal}\n")
    own = report["examples"] - report["extreme_examples"]
    parts = f"window {report['window_bytes']:,} + stack {report['stack_bytes']:,} + statics {report['static_bytes']:,}"
    table(
        [
            [
                "mismatches",
                report["mismatches"],
                f"in {own:,} of your examples and {report['extreme_examples']} extreme inputs",
            ],
            [
                "flash bytes",
                report["flash_bytes"],
                f"float or division code: {names(report['float_or_division']) or 'none'}",
            ],
            ["RAM bytes", report["ram_bytes"], parts],
            [unit, report["instructions"], f"for one prediction, the mean of {report['counted_examples']:,}"],
        ]
    )
    print()
    heading = unit + ", sampled" * (unit == "cycles")
    table([list(stage.values()) for stage in report["stages"]], ["stage", "flash bytes", heading])
    added = ", ".join(f"{entry} {size:,}" for entry, size in report["added_flash_bytes"].items())
    print(f"\nThat is for predict. Flash that each other function adds: {added}.")
    print(f"run takes {report['run_instructions']:,} {unit} and {report['run_stack_bytes']:,} bytes of stack.")


def model(headline: str, report: dict[str, Any]) -> None:
    print(f"{headline}\nid {report['id']}\nlabels: {names(report['labels'])}")
    if report.get("features"):
        print(f"features: {names(report['features'])}" + (f"; PCA {report['pca']}" if report.get("pca") else ""))
    print(f"\nCounts have {report['bits']} bits: count = (value - offset) / step\n")
    rows = [
        [c["name"], c["unit"], f"{c['offset']:.9g}", f"{c['step']:.9g}", names(c["states"])] for c in report["counts"]
    ]
    table(rows, ["channel", "unit", "offset", "step", ""])
    if "validation" in report:
        print()
        validation(report["validation"])
    cost(report)


def recordings(report: dict[str, Any]) -> None:
    def counted(key: str) -> str:
        return f"{report[key]:,} {key.removesuffix('s' * (report[key] == 1))}"

    rate = f"{report['rate_hz']:g} Hz" if report["rate_hz"] else "no rate"
    rate = f"irregular times, mostly at {rate} (--rate resamples them)" if report["irregular"] else rate
    subjects = f" of {counted('subjects')}" if report["subjects"] else ""
    longest = f", the longest {seconds:.4g} s" if (seconds := report["longest_gap_seconds"]) else ""
    print(f"{counted('rows')} in {counted('recordings')}{subjects}, from {counted('files')}")
    print(f"{rate}; {counted('gaps')}{longest}\n")
    ranges = [[f"{value:.6g}" for value in report[key]] for key in ("least", "greatest")]
    table(
        zip(report["channels"], report["units"], *ranges, map(names, report["states"]), strict=True),
        ["channel", "unit", "least", "greatest", ""],
    )
    if report["labels"]:
        print()
        table(
            zip(map(str, report["labels"]), report["label_rows"], strict=True),
            [f"label (by {report['label_from']})", "rows"],
        )
    notes = [f'"{name}" is {fault} {seen}.' for fault in ("stuck", "clipped") for name, seen in report[fault].items()]
    notes += ["If such a value is a code for no reading, pass it as --missing-value."] * bool(notes)
    if notes := notes + report["notes"]:
        print("", *map(plain, notes), sep="\n")


def spelled(options: dict[str, Any]) -> str:
    words = []
    for key, value in options.items():
        flag = f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(words)
