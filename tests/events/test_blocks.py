"""NAME_event after blocks of several hops, as from a sensor's FIFO."""

import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edge_ml
from benchmarks.events import stream_of
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.verify.stream import windows_in
from tests.support import knocks
from tests.support.environment import program

MAIN = """
#include <stdio.h>
#include "m.h"
int main(void) {
    static m_state_t state;
    static m_input_t block[BLOCK * M_CHANNELS];
    for (long fed = BLOCK; fread(block, sizeof block, 1, stdin); fed += BLOCK) {
        m_feed(&state, block, BLOCK);
        const int event = m_event(&state);
        if (event >= 0) printf("%ld %d\\n", fed, event);
    }
    return 0;
}
"""


def in_c(model, counts, block, folder):
    write_sources(model_sources(model, "m") | {"main.c": MAIN}, folder)
    subprocess.run([program("gcc"), f"-DBLOCK={block}", "main.c", "m.c", "-o", "main"], cwd=folder, check=True)
    printed = subprocess.check_output([folder / "main"], input=counts.tobytes())
    return [tuple(map(int, line.split())) for line in printed.splitlines()]


def by_the_rule(model, counts, block):
    contract, decision = model.contract, model.decision
    fed = np.arange(block, len(counts) + 1, block)
    last, first_block = np.unique((fed - contract.window) // contract.hop, return_index=True)
    fed, last = fed[first_block][last >= 0], last[last >= 0]
    windows = windows_in(model, counts)[last]
    given = model.graph.run(windows) | model.trigger.run(windows) | {"passed": np.diff(last, prepend=last[0] - 1)}
    events = decision.run(*decision.arguments(given), states=decision.layout.start(1), owners=0 * last)["event"]
    return [(at, label) for at, label in zip(fed, events.ravel(), strict=True) if label >= 0]


@pytest.mark.parametrize("hops", [0.6, 2.5, 4])
def test_the_decision_advances_by_the_windows_that_passed(hops, tmp_path):
    model = knocks.door()
    model = replace(model, events=replace(model.events, streak=5))
    frame, labels = knocks.stream(count=20)
    counts, block = model.quantize(frame[knocks.CHANNELS]), round(hops * model.contract.hop)
    events = in_c(model, counts, block, tmp_path)
    assert events == by_the_rule(model, counts, block)
    assert len(events) >= 0.8 * len(labels)


@pytest.mark.parametrize("block", [48, 64])
def test_real_gestures_are_found_in_blocks_of_three_and_four_hops(block, shared_data, tmp_path):
    folder = shared_data / "gesture_takes"
    model = edge_ml.train(folder / "train.csv.gz", events=True, model="logistic", hop=16)
    values, truth = stream_of(pd.read_csv(folder / "test.csv.gz"), model.contract.names, "hold", 0.02)
    events = in_c(model, model.quantize(values), block, tmp_path)
    right = [
        any(first <= fed < 2 * end - first and model.labels[label] == name for fed, label in events)
        for first, end, name in truth.to_numpy()
    ]
    assert sum(right) >= 50 and len(events) - sum(right) <= 3
