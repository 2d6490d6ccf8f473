"""The state machine, answer by answer."""

from dataclasses import replace

import numpy as np
import pytest

from edge_ml.model import Channel, Contract
from edge_ml.model.events import NO_LABEL, EventRule

GESTURES = EventRule(confidence=70, streak=2, pause=4, background=0)


def fired(rule, answers, passed=1):
    """A digit is a sure answer, and ? is an unsure 1. Returns each event's digit in its place."""
    given = {
        "prediction": np.array([1 if answer == "?" else int(answer) for answer in answers]),
        "confidence": np.array([rule.confidence - 1 if answer == "?" else 70 for answer in answers]),
        "triggered": np.ones(len(answers), int),
        "passed": np.full(len(answers), passed),
    }
    machine = rule.function(labels=3, has_confidence=True)
    owners = np.zeros(len(answers), int)
    events = machine.run(*machine.arguments(given), states=machine.layout.start(1), owners=owners)["event"]
    return "".join("." if label == NO_LABEL else str(label) for label in events.ravel())


@pytest.mark.parametrize(
    ("answers", "events"),
    [
        ("0011111111111100", "...1............"),
        ("0101201?1??00", "............."),
        ("11222200", ".1......"),
        ("11222222", ".1.....2"),
        ("11001111", ".1.....1"),
        ("1111111011", ".1........"),
    ],
    ids=["one for a long gesture", "none for flicker or doubt", "pause", "after it", "again after rest", "no rest"],
)
def test_events_of_gestures(answers, events):
    assert fired(GESTURES, answers) == events


def test_an_answer_counts_for_all_the_windows_that_passed():
    assert fired(GESTURES, "0120", passed=2) == ".1.."
    assert fired(GESTURES, "01222", passed=2) == ".1..2"


def test_a_lasting_state_gives_its_changes_and_no_glitch():
    rule = EventRule.debouncing(Contract((Channel("x"),), window=128, hop=64))
    assert fired(rule, "0000110001111000") == "..0........1...0"


@pytest.mark.parametrize(
    "fault",
    [{"streak": 0}, {"pause": 2**15}, {"confidence": "70"}, {"background": 3}, {"trigger": (1, 2)}, {"trigger": (-1,)}],
)
def test_a_rule_that_the_c_could_not_hold_is_refused(fault):
    contract = Contract((Channel("x"),), window=8)
    GESTURES.check(contract, 3)
    with pytest.raises(ValueError, match=r"its (event rule|trigger)"):
        replace(GESTURES, **fault).check(contract, 3)
