"""Each miss and each false event, with its cause, and on the report's page."""

import re
from dataclasses import replace

import numpy as np
import pytest

from edge_ml.data.events import events_in
from edge_ml.report import events as shown
from edge_ml.report.study import Study
from edge_ml.scoring.mistakes import Cause, false_events_of, misses_of
from tests.report.test_report import page, text
from tests.support import knocks

pytestmark = pytest.mark.slow

FRAME, LABELS = knocks.stream(count=6)


def door_with(**changes):
    return replace(knocks.door(), events=replace(knocks.door().events, **changes))


def causes(model, frame):
    stream, play, _, _ = Study.of(model, frame).performance
    events = events_in(play.answers, model.decision)
    found = misses_of(model, stream, play, events), false_events_of(model, play, events)
    return tuple([mistake.cause for mistake in mistakes] for mistakes in found)


@pytest.mark.parametrize(
    ("changes", "cause", "count"),
    [
        ({"trigger": (60_000, 60_000)}, Cause.TRIGGER, 6),
        ({"streak": 15}, Cause.STREAK, 6),
        ({"pause": 999}, Cause.PAUSE, 5),
    ],
)
def test_a_miss_is_laid_to_the_part_of_the_rule_that_lost_it(changes, cause, count):
    assert causes(door_with(**changes), FRAME) == ([cause] * count, [])


def test_a_miss_just_under_the_threshold_names_the_confidence_that_it_had():
    model = door_with(confidence=90, trigger=())
    stream, play, _, _ = Study.of(model, FRAME).performance
    play.answers.values["confidence"][:] = 89
    misses = misses_of(model, stream, play, events_in(play.answers, model.decision))
    assert {(miss.cause, miss.detail) for miss in misses} == {
        (Cause.THRESHOLD, "Its best streak held 89%, and the rule needs 90%.")
    }


def test_a_wrong_label_is_a_miss_and_a_false_event_and_no_label_is_background():
    count = LABELS.count(LABELS[0])
    other = next(label for label in knocks.KNOCKS if label != LABELS[0])
    relabelled = FRAME.replace({"label": {LABELS[0]: other}})
    assert causes(knocks.door(), relabelled) == ([Cause.ANOTHER_LABEL] * count, [Cause.WRONG_LABEL] * count)
    assert causes(knocks.door(), FRAME.drop(columns="label")) == ([], [Cause.BACKGROUND] * 6)


def test_the_page_places_each_miss_in_its_file_and_draws_a_bounded_number(tmp_path, monkeypatch):
    monkeypatch.setattr(shown, "MOST_DRAWN", 2)
    FRAME.to_csv(tmp_path / "<b>door.csv", index=False)
    markup = page(Study.of(door_with(streak=15), tmp_path / "<b>door.csv"))
    assert markup.count('<figure class="answers"') == 2 and 'id="curve"' in markup and "<b>door.csv" not in markup
    starts = np.flatnonzero(FRAME["label"].notna() & FRAME["label"].shift().isna())
    assert all(f"door.csv, line {row + 2}, at {row / knocks.RATE:.2f} s" in text(markup) for row in starts)


def test_played_takes_are_placed_in_their_own_recordings_and_give_no_rate():
    words = text(page(Study.of(door_with(streak=15), knocks.takes(seed=5, each=2))))
    assert set(re.findall(r"recording (r\d+), at 0.00 s", words)) == {f"r{at}" for at in range(6)}
    assert "no figure for false events an hour" in words and "95% interval" not in words
