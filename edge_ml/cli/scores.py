"""Prints the scores of an evaluation, of cross-validation and of the search."""

from typing import Any

from edge_ml.cli import show
from edge_ml.cli.events import print_operating_point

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
EVENT_FIGURES = {
    "caught": "events caught",
    "missed": "events missed",
    "false": "false events",
    "false_per_hour": "false events an hour",
    "f1": "event F1",
    "precision": "event precision",
    "recall": "event recall",
    "delay_seconds": "delay, seconds",
}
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
    print(f"On {report['examples']:,} examples: {figures(report)}")
    if alarm := report.get("alarm"):
        print(f"By the level alarm: {figures(alarm)}")
    print()
    parts = report.get("classes") or report.get("targets") or report["clusters"]
    header = [COLUMNS.get(key, key) for key in parts[0]]
    rows = [list((part | {"label": str(part["label"])}).values()) for part in parts]
    if "confusion" in report:  # its columns go by the classes' numbers
        show.table([[number, *row] for number, row in enumerate(rows, 1)], ["", *header])
        print_confusion([str(part["label"]) for part in parts], report["confusion"])
    else:
        show.table(rows, header)


def compared(report: dict[str, Any]) -> dict[str, float | None]:
    """Returns the scores that `--against` sets side by side, under their printed names."""
    events = report.get("events", {})
    scores = {name: events[key] for key, name in EVENT_FIGURES.items() if key in events}
    for each in events.get("classes", ()):
        scores |= {f"{each['label']}: {key}": each[key] for key in ("missed", "false")}
    whose = "windows: " if events else ""
    scores |= {whose + name: report.get(key) for key, name in {"examples": "examples", **FIGURES}.items()}
    scores |= {f"alarm: {FIGURES[key]}": share for key, share in report.get("alarm", {}).items() if key in FIGURES}
    for each in () if events else report.get("classes") or report.get("targets", ()):
        scores |= {f"{each['label']}: {COLUMNS[key]}": each[key] for key in ("f1", "rmse") if key in each}
    return scores


def print_comparison(report: dict[str, Any], other: dict[str, Any], names: list[str]) -> None:
    first, second = compared(report), compared(other)
    rows = []
    for name in first | second:
        a, b = first.get(name), second.get(name)
        if a is not None or b is not None:
            rows.append([name, a, b, None if a is None or b is None else a - b])
    show.table(rows, ["", *names, "difference"])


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


def print_held_out(report: dict[str, Any]) -> None:
    """Prints the scores that a model holds. For a model of events, those of single windows take one line."""
    validation = report.get("validation")
    has_events = "curve" in report.get("events", {})
    if has_events:
        print_operating_point(report["events"])
    if validation and has_events:
        if validation["examples"]:
            apart = f", with {validation['kept_apart']} kept apart" if "kept_apart" in validation else ""
            print(f"Single windows in training{apart}: {figures(validation)}")
    elif validation:
        if "tuned_from" in report:
            print("These scores are from before it was tuned.")
        print_validation(validation)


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
    if search["front"][0]["options"].get("events"):
        print("\nThose are event F1s. They also made the choice, so confirm them with `evaluate` on new recordings.\n")
    else:
        print("\nThose scores only rank. The ones below come from examples that the choice did not see.\n")
