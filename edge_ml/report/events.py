"""Shows a model's misses and false events one by one, and how other rules would trade them."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_ml.data import Recordings
from edge_ml.data.events import Event, events_in
from edge_ml.data.takes import PLAYED_FROM, TakeRows
from edge_ml.model.metadata import OperatingPoint
from edge_ml.report.figures import titled
from edge_ml.report.plots import Plot, PlotAxis, from_zero, linear, number
from edge_ml.report.study import Study
from edge_ml.scoring.events import Performance
from edge_ml.scoring.mistakes import Cause, Mistake, false_events_of, misses_of
from edge_ml.scoring.operating_points import operating_facts, rules_near, trade_off

MOST_DRAWN = 18
MOST_LISTED = 300
"""Of the misses, and of the false events, this many are listed, and `MOST_DRAWN` are drawn."""
MOST_CHANNELS = 3
MOST_WINDOWS = 5
"""An excerpt is at most this many windows long or, for a model with state, this many times the wait for an event."""
FIRST_DATE, LAST_DATE = 1e9, 1e10
"""Between these, a time in seconds is shown as a date."""
CONFIDENCE = PlotAxis("", -5, 105, [(0, "0%"), (100, "100%")])


class Row(NamedTuple):
    mistake: Mistake
    place: str


class Card(NamedTuple):
    row: Row
    signals: list[Plot]
    answers: Plot


class Listing(NamedTuple):
    total: int
    causes: list[tuple[Cause, int]]
    cards: list[Card]
    rows: list[Row]


class Errors(NamedTuple):
    misses: Listing
    false: Listing


def place_in(recordings: Recordings, row: int) -> str:
    """Names a sample's file and time, and its line in a table."""
    about = recordings.origins.at([row]).iloc[0]
    parts = [str(about["file"]) if recordings.are_sound_files else recordings.place(row)]
    if pd.notna(about.get("recording")):
        parts.append(f"recording {about['recording']}")
    if np.isfinite(seconds := float(about.get("t", np.nan))):
        is_date = FIRST_DATE < seconds < LAST_DATE
        parts.append(f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC" if is_date else f"at {seconds:,.2f} s")
    return ", ".join(parts)


def place_of(performance: Performance, mistake: Mistake) -> str:
    """Says where a mistake lies. In a stream that was made up, that is in the last take which its rows touch."""
    stream, takes, rows = performance.stream, performance.takes, mistake.rows
    if takes is None or PLAYED_FROM not in stream.origins:
        return place_in(stream, mistake.row)
    origins = stream.origins
    firsts = origins.first_rows(np.arange(len(origins.runs) + 1))
    sources = origins.runs[PLAYED_FROM].to_numpy()
    recorded = np.flatnonzero((sources >= 0) & (firsts[:-1] < rows.end) & (firsts[1:] > rows.first))
    if not len(recorded):
        return "in made-up rest"
    run = recorded[-1]
    return place_in(takes, sources[run] + min(mistake.row, firsts[run + 1] - 1) - firsts[run])


def excerpt_of(study: Study, mistake: Mistake) -> TakeRows:
    """Returns whole windows around a mistake, within its stretch. A miss is shown until its event was last due."""
    window, play, rows = study.model.contract.window, study.performance.play, mistake.rows
    at = np.searchsorted(play.stretches, rows.first, "right")
    first, end = play.stretches[at - 1 : at + 1].tolist()
    wanted = rows.length + (play.grace if rows in play.truth else 0)
    most = MOST_WINDOWS * max(1, play.grace // window) if study.model.graph.states else MOST_WINDOWS
    count = min(wanted // window + 1, most, (end - first) // window)
    margin = max(window // 4, (count * window - wanted) // 2)
    start = min(max(first, rows.first - margin), end - count * window)
    return TakeRows(start, start + count * window)


def answers_plot(study: Study, time: PlotAxis, excerpt: TakeRows, label: int, events: list[Event]) -> Plot:
    """Plots each window's confidence at its last sample, by whether it has the label, and the events that fired."""
    answers, rule = study.performance.play.answers, study.model.event_rule
    some = slice(*np.searchsorted(answers.ends, excerpt))
    values = {name: column[some] for name, column in answers.values.items()}
    seconds_each = (time.hi - time.lo) / excerpt.length
    x = (answers.ends[some] - excerpt.first) * seconds_each
    said = np.where(values["triggered"], values["prediction"], rule.background)
    plot = Plot(time, CONFIDENCE).line([time.lo, time.hi], rule.confidence, "guide")
    styles = {"pale dot": said == rule.background, "true dot": (said != rule.background) & (said != label)}
    for style, chosen in (styles | {"dot": said == label}).items():
        plot.dots(x[chosen], values["confidence"][chosen], style)
    fired = [event.row - excerpt.first for event in events if excerpt.first <= event.row < excerpt.end]
    return plot.borders(np.multiply(fired, seconds_each), "fired")


def card_of(study: Study, row: Row, channels: Sequence[int], events: list[Event]) -> Card:
    contract, performance = study.model.contract, study.performance
    excerpt = excerpt_of(study, row.mistake)
    values = performance.stream.values[slice(*excerpt)]
    rate = contract.rate_hz or 1
    time = from_zero("seconds" if contract.rate_hz else "samples", excerpt.length / rate)
    bare = time._replace(title="", marks=())
    signals = []
    if study.hearing:
        signals.append(study.hearing.spectrogram(contract.quantize(values), channels[0]))
        signals[0].x = bare
    else:
        for at in channels[:MOST_CHANNELS]:
            column = values[:, at]
            title = f"{titled(contract.channels[at])}: {number(column.min())} to {number(column.max())}"
            plot = Plot(bare, linear("", column)._replace(marks=()), title)
            signals.append(plot.line(np.arange(len(column)) / rate, column))
    answers = answers_plot(study, time, excerpt, row.mistake.label, events)
    takes = [take for take in performance.play.truth if take.first < excerpt.end and take.end > excerpt.first]
    for plot in [answers] if study.hearing else [*signals, answers]:
        for take in takes:
            plot.cells(np.subtract(take, excerpt.first) / rate, [plot.y.lo, plot.y.hi], [[True]], "take")
    return Card(row, signals, answers)


def listing(study: Study, mistakes: list[Mistake], channels: Sequence[int], events: list[Event]) -> Listing:
    """Takes from each cause in turn, so that a rare one is shown too."""
    causes = Counter(mistake.cause for mistake in mistakes).most_common()
    by_cause = [[mistake for mistake in mistakes if mistake.cause is cause] for cause, _ in causes]
    in_turn = [mistake for mistake in chain.from_iterable(zip_longest(*by_cause)) if mistake][:MOST_LISTED]
    rows = [Row(mistake, place_of(study.performance, mistake)) for mistake in in_turn]
    drawn = [row for row in rows if row.mistake.cause is not Cause.NO_WINDOW][:MOST_DRAWN]
    cards = [card_of(study, row, channels, events) for row in drawn]
    return Listing(len(mistakes), causes, cards, sorted(rows, key=lambda row: row.mistake.rows))


def errors(study: Study, channels: Sequence[int]) -> Errors:
    model, (stream, play, _, _) = study.model, study.performance
    events = events_in(play.answers, model.decision)
    misses, false = misses_of(model, stream, play, events), false_events_of(model, play, events)
    return Errors(listing(study, misses, channels, events), listing(study, false, channels, events))


def curve_plot(facts: OperatingPoint, title: str) -> Plot:
    """Plots the share of misses against false events, with the model's own rule in orange."""
    x = np.array([point["false"] for point in facts["curve"]]) / (facts["hours"] or 1)
    y = 100 * np.array([point["missed"] for point in facts["curve"]]) / facts["expected"]
    own = np.array([point["chosen"] for point in facts["curve"]])
    across = linear("false events an hour" if facts["hours"] else "false events", [0, max(1, x.max())])
    plot = Plot(across, linear("events missed", [0, max(1, y.max())], "%"), title)
    on_front = y <= np.minimum.accumulate(y)
    plot.line(x[on_front], y[on_front], group=0).dots(x[~own], y[~own], "big dot", 0)
    return plot.dots(x[own], y[own], "huge dot", 1)


def curves(study: Study) -> list[Plot]:
    """Plots the trade-off on this data, and the one that the model holds."""
    model, (_, play, _, hours) = study.model, study.performance
    plots = []
    if play.truth:
        points = trade_off(rules_near(model), [play], len(model.labels))
        own = next(point for point in points if point.rule == model.events)
        plots.append(curve_plot(operating_facts(points, own, hours, has_real_background=True), "On this data:"))
    if (stored := model.facts.get("events")) and stored["expected"] and stored["curve"]:
        plots.append(curve_plot(stored, "When it was tuned:" if "tuned_on" in stored else "Held out in training:"))
    return plots
