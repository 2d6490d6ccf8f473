"""Prints the scores of events, and misses against false ones."""

from typing import Any

from edge_ml.cli import show

MOST_POINTS = 9
"""The table of misses against false events has at most this many rows."""
SCORES = {"f1": "F1", "precision": "precision", "recall": "recall"}
SOURCES = {
    None: "Events held out in training",
    "events": "Events in the recordings that it was tuned on",
    "background": "Misses as stored in the model, and false events in the background that it was tuned on",
}
"""Maps the fact `tuned_on` to where the counts come from."""


def rule_in_words(rule: dict[str, Any]) -> str:
    streak = show.counted(rule["streak"], "window")
    if rule["cutoff"] is not None:
        deaf = f"once {rule['pause']} windows have been under that since the start or the last event"
        return f"a mean of over {rule['confidence']}% in {streak}, {deaf}"
    return f"{streak} in a row at {rule['confidence']}%, then a pause of {rule['pause']}"


def trigger_in_words(trigger: list[int], channels: list[dict[str, Any]]) -> str:
    """Says at which peak-to-peak the classifier runs, in each channel's own unit."""
    from edge_ml.model.guard import WIDEST_SWING

    if not trigger:
        return "none, so every window is classified"
    levels = [
        f"{channel['name']} over {level * channel['step']:.3g} {channel['unit']}".strip()
        for level, channel in zip(trigger, channels, strict=True)
        if level < WIDEST_SWING
    ]
    return f"a window is background unless it has a peak-to-peak of {show.plain(', or '.join(levels))}"


def print_counts(where: str, events: dict[str, Any]) -> None:
    from edge_ml.scoring.events import NO_RATE, duration

    caught = f"{events['caught']:,} of {events['expected']:,} events caught, {events['missed']:,} missed, "
    print(f"{where}: {caught if events['expected'] else ''}{events['false']:,} false")
    if scores := [f"{name} {events[key]:.3f}" for key, name in SCORES.items() if events[key] is not None]:
        print(f"Event {', '.join(scores)}")
    if events["hours"]:
        low, high = events["false_per_hour_interval"]
        interval = f"95% interval {low:,.1f} to {high:,.1f}, from {duration(events['hours'])}"
        print(f"False events an hour: {events['false_per_hour']:,.1f} ({interval})")
    else:
        print(NO_RATE)


def print_events(events: dict[str, Any]) -> None:
    """Prints the events of an evaluation."""
    print_counts("With made-up rest between the takes" if events["made_up_rest"] else "In the stream", events)
    if events["delay_samples"] is not None:
        seconds = "" if events["delay_seconds"] is None else f" ({events['delay_seconds']:.2f} s)"
        print(f"Median delay from their {events['delay_from']}: {events['delay_samples']:g} samples{seconds}")
    print()
    rows = [[str(each["label"]), each["caught"], each["missed"], each["false"]] for each in events["classes"]]
    show.table(rows, ["", "caught", "missed", "false"])


def thinned(curve: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keeps the chosen point, and points ever farther apart on each side of it, up to the ends."""
    middle = next((at for at, point in enumerate(curve) if point["chosen"]), 0)
    steps = range(1, MOST_POINTS // 2 + 1)
    kept = {middle}
    for sign, room in ((-1, middle), (1, len(curve) - 1 - middle)):
        kept |= {middle + sign * min(room, max(step, round(room ** (step / len(steps))))) for step in steps}
    return [curve[at] for at in sorted(kept)]


def print_operating_point(events: dict[str, Any]) -> None:
    """Prints a model's fact "events": its scores, and a short table of what other rules would give."""
    print_counts(SOURCES[events.get("tuned_on")] if events["expected"] else "In the background of its tuning", events)
    rows = []
    for point in thinned(events["curve"]):
        row = {"": "chosen" if point["chosen"] else ""}
        row |= {"missed": point["missed"]} if events["expected"] else {}
        row |= {"false": point["false"]}
        row |= {"an hour": point["false"] / events["hours"]} if events["hours"] else {}
        rows.append(row | {"confidence": point["confidence"], "streak": point["streak"]})
    if rows:
        print()
        show.table([list(row.values()) for row in rows], list(rows[0]), decimals=1)
    print()
