"""The `kernels` features in tiles, and with counts that a stream keeps, against the reference."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edge_ml
from edge_ml.features.kernels import DRAWN, drawn
from edge_ml.ir import Graph
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest, Sum
from edge_ml.model import file_format
from edge_ml.model.upgrade import upgraded
from firmware_export.codegen.source import model_sources
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.cost import cost
from firmware_export.verify.fitting import optimization_that_fits
from firmware_export.verify.verification import verify
from tests.firmware_export.test_streams import as_model, assert_streams_as_the_reference

SLOW = pytest.mark.slow
STORED = Path(__file__).parents[1] / "fixtures" / "v2" / "kernels.edgeml"


def kernels_model(window, channels, hop, bits=16):
    """Some kernels have several thresholds, and some thresholds and shifts are the most extreme."""
    rng, x = np.random.default_rng(window), Input(window, channels, bits)()
    kept = rng.integers(DRAWN - 4, size=(14, 1)) + rng.integers(4, size=(14, 3))
    op = drawn(window, channels).keeping(np.unique(kept))
    thresholds = rng.choice([-(2**15), -300, -1, 0, 1, 200, 2**15 - 1], len(op.banks))
    op = replace(op, shifts=rng.choice([0, 0, 1, 3, 14], len(op.shifts)), thresholds=thresholds)
    return as_model(Graph(x, {"shares": op(x), "sums": Sum(0)(x), "greatest": Greatest(0)(x)}), hop)


def keeps_counts(model, optimize="speed", chip=None):
    return " counts1[" in model_sources(model, "m", optimize, chip=chip)["m.h"]


@pytest.mark.parametrize(
    ("window", "channels", "hop", "bits"),
    [
        (75, 14, 5, 16),
        pytest.param(128, 8, 24, 8, marks=SLOW),
        pytest.param(1200, 1, 150, 16, marks=SLOW),
        pytest.param(16, 70, 1, 16, marks=SLOW),
    ],
)
def test_kept_counts_give_the_reference_after_a_reset_too(window, channels, hop, bits, tmp_path):
    model = kernels_model(window, channels, hop, bits)
    assert keeps_counts(model)
    assert_streams_as_the_reference(model, tmp_path)


@SLOW
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4", "rv32imc"])
@pytest.mark.parametrize(("window", "channels", "hop", "block"), [(601, 1, 601, None), (75, 14, 5, 5)])
def test_tiles_give_the_reference_on_a_chip(chip, window, channels, hop, block):
    assert verify(kernels_model(window, channels, hop), CHIPS[chip], block=block).mismatches == 0


@SLOW
def test_no_counts_are_kept_where_ram_is_short_or_little_is_saved():
    model = kernels_model(75, 14, 5)
    assert not keeps_counts(model, "size") and not keeps_counts(model, chip=CHIPS["atmega328p"])
    assert not keeps_counts(kernels_model(75, 3, 5)) and not keeps_counts(kernels_model(75, 14, 75))


def test_the_small_form_is_taken_where_the_fast_one_lacks_ram():
    model, chip = edge_ml.load(STORED), CHIPS["cortex-m4"]
    needed = cost(model, chip, model.check_counts, "speed", False).ram_bytes
    rooms = (chip.within(None, ram) for ram in (needed, needed - 1))
    assert [optimization_that_fits(model, room, None) for room in rooms] == ["speed", "size"]


def test_an_older_model_with_a_budget_of_ram_keeps_the_small_form():
    _, document = file_format.unpack(STORED.read_bytes(), "m")
    assert "optimize" not in upgraded(document, "0" * 64)[0].facts
    document["facts"]["options"]["ram"] = 8192
    assert upgraded(document, "0" * 64)[0].facts["optimize"] == "size"
