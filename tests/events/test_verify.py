"""`verify --stream` and a stream's budget are for NAME_event, where a model has events."""

from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml.data import examples_for
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.targets.chips import chip_named
from firmware_export.verify.cost import cost
from firmware_export.verify.verification import verify
from tests.support import knocks

pytestmark = pytest.mark.slow

M0 = chip_named("cortex-m0")


def counts_of(model):
    return list(examples_for(model, knocks.stream()[0][:1500]).counts(model.contract))


@pytest.mark.parametrize("chip", ["cortex-m0", "uno"])
def test_the_events_on_a_chip_are_those_of_python(chip):
    report = verify(knocks.door(), chip_named(chip), counts_of(knocks.door()), block=8)
    assert (report.entry, report.mismatches) == ("event", 0)
    assert "answer" in report.added_flash_bytes


@pytest.mark.parametrize("with_examples", [False, True])
def test_a_wrong_event_is_a_mismatch(with_examples, tmp_path):
    model = knocks.door()
    sources = model_sources(model, "m")
    write_sources(sources | {"m.c": sources["m.c"].replace("event = m_decide(", "event = 77 + m_decide(")}, tmp_path)
    assert verify(model, M0, counts_of(model) if with_examples else (), tmp_path, block=8).mismatches > 0


def test_the_classifier_is_counted_though_every_example_is_quiet():
    model = knocks.door()
    quiet = np.zeros_like(model.check_counts)
    answering = cost(replace(model, events=None), M0, quiet, stream=True)
    assert cost(model, M0, quiet, stream=True).instructions > answering.instructions


def test_a_model_of_lasting_states_lists_the_flash_that_events_add():
    report = verify(replace(knocks.door(), events=None), M0, block=8)
    assert report.entry == "answer"
    assert report.added_flash_bytes["event"] > 0


def test_training_measures_what_verify_does():
    model = edge_ml.train(knocks.takes(), events=True, stream=True, model="lda", chip="cortex-m0")
    trained, report = model.facts["cost"], verify(model, M0, counts_of(model), block=1)
    assert (trained["flash_bytes"], trained["ram_bytes"]) == (report.flash_bytes, report.ram_bytes)
    assert trained["instructions"] == pytest.approx(report.instructions, rel=0.01)
