"""A Viterbi filter follows lasting states, alike on a host, on a chip and in the gateway."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.ir import GraphError
from edge_ml.model.events import NO_LABEL
from edge_ml.model.model import from_bytes
from edge_ml.model.viterbi import MOST_EVIDENCE, ViterbiFilter
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from gateway.storage.intake import Message
from tests.support.streams import classify

RATE = 10
CYCLE = {"fill": (0, 160), "wash": (1, 160), "click": (4, 8), "spin": (2, 160)}
"""Each state has a level and a number of samples. A window's mean is too noisy to tell neighbouring levels surely."""


def cycles(count, seed):
    labels = np.tile(np.repeat(list(CYCLE), [length for _, length in CYCLE.values()]), count)
    levels = [CYCLE[label][0] for label in labels] + np.random.default_rng(seed).normal(0, 0.9, len(labels))
    return pd.DataFrame({"t": np.arange(len(labels)) / RATE, "power": levels.round(2), "label": labels})


@cache
def washer():
    model = edge_ml.train(cycles(12, 0), model="lda", window=8, hop=8, features="mean", viterbi=True)
    return from_bytes(model.content, "it")


def decided(changes, scores, **others):
    """The scores are in the filter's own units of cost."""
    function, scores = ViterbiFilter(MOST_EVIDENCE, changes).function(), np.array(scores)
    ones = np.ones(len(scores), np.int64)
    given = {"scores": scores, "prediction": scores.argmax(1), "confidence": ones, "triggered": ones, "passed": ones}
    given |= {name: np.array(values) for name, values in others.items()}
    events = function.run(*function.arguments(given), states=function.layout.start(1), owners=0 * ones)["event"]
    return events[:, 0].tolist()


def test_weak_evidence_adds_up_and_strong_evidence_decides_at_once():
    sticky = ((0, 60), (60, 0))
    assert decided(sticky, [[100, 0], [0, 30], [0, 30], [0, 30], [100, 0]]) == [0, NO_LABEL, NO_LABEL, 1, 0]
    assert decided(sticky, [[100, 0], [0, 30]], passed=[1, 3]) == [0, 1]


@pytest.mark.parametrize("void", [{"confidence": [9, 0, 9]}, {"prediction": [0, NO_LABEL, 1]}])
def test_a_window_with_no_answer_changes_nothing(void):
    assert decided(((0, 60), (60, 0)), [[100, 0], [0, 190], [0, 30]], **void) == [0, NO_LABEL, NO_LABEL]


def test_an_event_has_the_label_of_its_window():
    leads_on = ((255, 0, 255), (255, 0, 255), (255, 255, 0))
    assert decided(leads_on, [[0, 0, -190], [10, 0, 0], [0, 10, 0]]) == [NO_LABEL, NO_LABEL, 1]


def test_it_finds_the_brief_state_that_debouncing_misses_with_fewer_false_events():
    later = cycles(10, 1)
    debounced, filtered = (
        edge_ml.evaluate(model, later, events=True)["events"] for model in (replace(washer(), viterbi=None), washer())
    )
    assert debounced["caught"] <= 30 and filtered["caught"] >= 39
    assert filtered["false"] < debounced["false"]


def test_the_gateway_publishes_the_events_of_the_host():
    model, later = washer(), cycles(2, 1)
    events = events_in(answers_over_time(model, examples_for(model, later), model.run), model.decision)
    bodies = [{"t": at / RATE, "power": later["power"][at : at + 20].tolist()} for at in range(0, len(later), 20)]
    results = classify([Message("sensors/a/data", json.dumps(body).encode()) for body in bodies], model)[0]
    published = [(round(result["t"] * RATE), result["prediction"]) for result in results]
    assert len(events) >= 8 and published == [(event.row, model.labels[event.label]) for event in events]


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0", "atmega328p"])
def test_a_chip_gives_the_events_of_the_host(chip):
    model = washer()
    assert verify(model, CHIPS[chip], examples_for(model, cycles(1, 1)).counts(model.contract), block=4).mismatches == 0


@pytest.mark.parametrize("wrong", [ViterbiFilter(0, ((0,) * 4,) * 4), ViterbiFilter(9, ((0,) * 3,) * 3)])
def test_a_filter_that_does_not_fit_its_model_is_refused(wrong):
    with pytest.raises(GraphError, match="its Viterbi filter is wrong"):
        replace(washer(), viterbi=wrong)


def test_recordings_of_single_windows_are_refused():
    X = np.random.default_rng(0).normal(size=(40, 8, 1))
    with pytest.raises(edge_ml.InputError, match="has no two labelled windows in a row"):
        edge_ml.train(X, np.arange(40) % 2, model="lda", features="mean", viterbi=True)
