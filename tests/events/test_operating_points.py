"""Misses against false events, on answers that are written out here."""

import numpy as np
import pytest

from edge_ml.data.events import Answers, events_in
from edge_ml.data.takes import TakeRows
from edge_ml.errors import InputError
from edge_ml.model.events import EventRule
from edge_ml.model.metadata import OperatingPoint, conforms
from edge_ml.scoring import operating_points
from edge_ml.scoring.events import Play, poisson_interval
from edge_ml.scoring.operating_points import Point, chosen, events_by, operating_facts, trade_off


def answers(labels, confidences, stretches=None):
    ones = np.ones(len(labels), np.int64)
    values = {"prediction": np.array(labels), "confidence": np.array(confidences), "out_of_range": 0 * ones}
    stretches = 0 * ones if stretches is None else stretches
    return Answers(np.arange(len(labels)), stretches, values | {"triggered": ones, "passed": ones})


def rule(confidence, streak=1):
    return EventRule(confidence, streak, 0, background=0)


def points_of(counts, expected=100):
    return [Point(rule(10 * at), expected - missed, missed, false) for at, (missed, false) in enumerate(counts)]


def test_rules_that_run_at_once_in_batches_give_the_events_of_each_alone(monkeypatch):
    monkeypatch.setattr(operating_points, "BATCH_STEPS", 70)
    rng = np.random.default_rng(0)
    given = answers(rng.integers(3, size=50).repeat(3), rng.integers(40, 101, 150), np.arange(150) // 40)
    rules = [EventRule(sure, streak, 5 - streak, 0) for sure in (50, 70) for streak in (1, 2, 3)]
    found = events_by(rules, given, 3)
    assert found == [events_in(given, each.function(3, True)) for each in rules]
    assert all(found)


def test_plays_are_pooled():
    given = answers([0, 1, 0, 0, 0, 1, 0, 0, 0, 1], [99, 90, 99, 99, 99, 60, 99, 99, 99, 70])
    play = Play(given, {TakeRows(0, 2): 1, TakeRows(4, 6): 1}, 10.0, np.array([0, 10]), grace=1)
    points = trade_off([rule(50), rule(65), rule(80)], [play, play], 2)
    assert [point[1:] for point in points] == [(4, 0, 2), (2, 2, 2), (2, 2, 0)]
    assert points[0].f1 == 0.8


def test_the_middle_of_a_plateau_is_chosen_and_not_a_lucky_edge():
    points = points_of([(0, 60), (4, 3), (4, 40), (5, 3), (5, 3), (5, 3), (5, 3), (5, 3), (50, 0)])
    assert chosen(points, 1, None) in points[4:7]


@pytest.mark.parametrize(("rate", "missed"), [(100, 0), (5, 2), (4.9, 7), (0, 20)])
def test_a_rate_gives_the_fewest_misses_within_it_or_else_the_fewest_false_events(rate, missed):
    assert chosen(points_of([(0, 60), (2, 10), (7, 3), (20, 1), (30, 1)]), 2, rate).missed == missed


def test_with_no_real_background_there_is_no_rate():
    points = points_of([(0, 9), (3, 9), (2, 4), (9, 0)])
    facts = operating_facts(points, points[2], 2.0, has_real_background=False)
    assert conforms(facts, OperatingPoint)
    assert (facts["hours"], facts["false_per_hour"], facts["false_per_hour_interval"]) == (None, None, None)
    assert [(each["missed"], each["chosen"]) for each in facts["curve"]] == [(9, False), (2, True), (0, False)]
    assert operating_facts(points, points[2], 2.0, has_real_background=True)["false_per_hour"] == 2
    with pytest.raises(InputError, match="needs recorded background"):
        chosen(points, None, 1)


def test_the_interval_is_the_exact_one_of_a_poisson_count():
    assert poisson_interval(0) == pytest.approx((0, 3.689), abs=1e-3)
    assert poisson_interval(10) == pytest.approx((4.795, 18.390), abs=1e-3)
