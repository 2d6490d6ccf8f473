"""Prints the scores of an evaluation, of cross-validation and of the search."""

from typing import Any

from edge_ml.cli import show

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
"""Maps each headline score to its printed name."""
COLUMNS = FIGURES | {"label": "", "f1": "F1"}
"""These are the headings in a table of classes, targets or clusters."""
SHARED_OPTIONS = ("task", "chip", "flash", "ram", "instructions", "mhz")
"""These are the same for every model of a search, so its table leaves them out."""


def figures(report: dict[str, Any]) -> str:
    """Returns the report's headline scores on one line."""
    return ", ".join(f"{name} {show.cell(report[key])}" for key, name in FIGURES.items() if report.get(key) is not None)


def print_confusion(labels: list[str], confusion: list[list[int]]) -> None:
    print("\nConfusion matrix: a row for each true class, a column for each predicted one\n")
    rows: list[list[object]] = [["", "", *range(1, len(labels) + 1)]]
    for number, (label, counts) in enumerate(zip(labels, confusion, strict=True), 1):
        rows.append([number, label, *(count or "." for count in counts)])
    show.table(rows)


def print_scores(report: dict[str, Any]) -> None:
    print(f"On {report['examples']:,} examples: {figures(report)}\n")
    parts = report.get("classes") or report.get("targets") or report["clusters"]
    header = [COLUMNS.get(key, key) for key in parts[0]]
    rows = [list((part | {"label": str(part["label"])}).values()) for part in parts]
    if "confusion" in report:  # its columns go by the classes' numbers
        show.table([[number, *row] for number, row in enumerate(rows, 1)], ["", *header])
        print_confusion([str(part["label"]) for part in parts], report["confusion"])
    else:
        show.table(rows, header)


def print_events(events: dict[str, Any]) -> None:
    where = "With made-up rest between the takes" if events["made_up_rest"] else "In the stream"
    line = f"{where}: {events['caught']:,} of {events['expected']:,} events caught, {events['missed']:,} missed"
    hourly = "" if events["false_per_hour"] is None else f" ({events['false_per_hour']:,.1f} an hour)"
    print(f"{line}, {events['false']:,} false{hourly}")
    if events["delay_samples"] is not None:
        seconds = "" if events["delay_seconds"] is None else f" ({events['delay_seconds']:.2f} s)"
        print(f"Median delay from their {events['delay_from']}: {events['delay_samples']:g} samples{seconds}")
    print()
    rows = [[str(each["label"]), each["caught"], each["missed"], each["false"]] for each in events["classes"]]
    show.table(rows, ["", "caught", "missed", "false"])
    print("\nThe scores below are of single windows.")


def print_validation(report: dict[str, Any]) -> None:
    if not report["examples"]:
        print("Not validated: there are too few examples to hold any out.")
        return
    if folds := report.get("folds"):
        print(f"Validation of the integer model in {show.counted(folds, 'fold')}, {report['kept_apart']} kept apart.")
    if by_time := report.get("split_by_time"):
        print(f"Split by time instead, as they have too few {report['kept_apart']}: {show.names(by_time)}.")
    if too_short := report.get("too_short"):
        print(f"Trained on but not validated, as they are too short to split: {show.names(too_short)}.")
    print_scores(report)


def print_front(search: dict[str, Any]) -> None:
    """Prints the search's Pareto front of score against cost."""
    if search["chip"]:
        how = f"measured on an emulated {search['chip']}"
    else:
        how = "estimated for a Cortex-M0; --chip measures"
    print(f"Of {search['tried']} models, these are worth their cost ({how}). To take one, add its options.\n")
    rows = []
    for point in search["front"]:
        own = {key: value for key, value in point["options"].items() if key not in SHARED_OPTIONS}
        numbers = [point[key] for key in ("score", "flash_bytes", "ram_bytes", "instructions")]
        rows.append(["chosen" if point["chosen"] else "", *numbers, show.spelled(own)])
    show.table(rows, ["", "score", "flash", "RAM", "instructions", "options"])
    print("\nThose scores only rank. The ones below come from examples that the choice did not see.\n")
