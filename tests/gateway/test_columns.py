"""A route computes each frame and column of a live stream once, and still gives the answers of whole windows."""

import struct
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_equal

from edge_ml.engines import live
from edge_ml.engines.live import LiveEngine, worthwhile_hops
from edge_ml.engines.runner import Runner, checked_engine
from edge_ml.ir import Graph, build
from edge_ml.ir.hops import hops_of
from edge_ml.ir.overlap import on_numpy, windows_of
from edge_ml.ir.timelines import SlidingPart
from gateway.config import RouteSettings
from gateway.storage.intake import Intake, Message
from gateway.storage.journal import Journal
from gateway.streams.inference import runner_for
from gateway.streams.routes import Route
from tests.support.sliding_graphs import random_chain, word_spotter
from tests.support.streams import outbox, play

RATE, WINDOW, HOP = 8000, 16_000, 320


def spotter():
    return word_spotter(RATE, width=8)


@cache
def sound(device):
    rng = np.random.default_rng(list(device.encode()))
    loudness = np.repeat(rng.uniform(10, 4000, 160), HOP)
    return (rng.normal(size=len(loudness)) * loudness).astype("<i2")


def windows(device):
    return windows_of(sound(device)[:, None], WINDOW, HOP)


def assert_random_chain_follows(seed, make):
    graph, hop = random_chain(seed)
    hops = hops_of(graph, SlidingPart(graph.input, list(graph.outputs.values()), hop))
    if not hops.follow.states:
        return False
    rng, (window, channels) = np.random.default_rng(seed), graph.input.shape
    lo, hi = graph.input.bounds.lo.min(), graph.input.bounds.hi.max()
    streams = {name: windows_of(rng.integers(lo, hi + 1, (window + 11 * hop, channels)), window, hop) for name in "ab"}
    order = [(name, at) for at in (0, 1, 2, 3, 5, 6, 6, 7, 8, 4, 5) for name in "ab"]
    counts = np.array([streams[name][at] for name, at in order])
    engine = LiveEngine(hops, hop, make, takes_turns=False)
    for own in np.split(np.arange(len(order)), [1, 4, 5, 14]):
        assert_equal(engine(counts[own], [order[at][0] for at in own]), graph.run(counts[own]))
    return True


def test_random_layers_give_whole_windows_answers_through_gaps_and_repeats():
    assert sum(assert_random_chain_follows(seed, on_numpy) for seed in range(40)) > 25


@pytest.mark.slow
def test_random_layers_give_those_answers_on_the_native_engine_too():
    assert sum(assert_random_chain_follows(seed, lambda f: checked_engine("native", f)) for seed in range(8)) > 4


def counting_engine(takes_turns=False):
    """Returns an engine, and a list that grows by one for each window that it computes whole."""
    hops, whole = worthwhile_hops(spotter().graph, HOP), []

    def start(counts, **state):
        whole.extend(counts)
        return hops.start.run(counts, **state)

    return LiveEngine(hops, HOP, lambda function: start if function is hops.start else function.run, takes_turns), whole


@pytest.mark.parametrize("takes_turns", [False, True])
def test_only_the_first_window_and_the_one_after_a_gap_are_computed_whole(takes_turns):
    engine, whole = counting_engine(takes_turns)
    for at in 0, 1, 2, 4, 5:
        engine(windows("a")[at : at + 1], ["a"])
    assert_equal(np.array(whole), windows("a")[[0, 4]])


def test_beyond_the_memory_limit_the_longest_silent_device_loses_its_columns(monkeypatch):
    monkeypatch.setattr(live, "MOST_KEPT_BYTES", 5 * WINDOW)  # the counts of two windows fit, and their columns
    engine, whole = counting_engine()
    for device, at in ("a", 0), ("b", 0), ("a", 1), ("c", 0), ("a", 2), ("b", 1):
        counts = windows(device)[at : at + 1]
        assert_equal(engine(counts, [device]), spotter().graph.run(counts))
    assert (len(whole), list(engine.kept)) == (4, ["a", "b"])


def test_a_model_whose_windows_do_not_overlap_keeps_nothing():
    model = replace(spotter(), contract=replace(spotter().contract, hop=WINDOW))
    assert not Runner.on_counts(model, model.id, "numpy", model.graph.run).live().is_live


def hop_messages(first, end):
    def message(device, at):
        payload = struct.pack("<Q", at * 10**6 // RATE) + sound(device)[at : at + HOP].tobytes()
        return Message(f"sensors/{device}/data", payload)

    return [message(device, hop * HOP) for hop in range(first, end) for device in "ab"]


@pytest.mark.parametrize("engine", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_a_route_gives_the_models_answers_through_a_crash_a_gap_and_a_swap(engine, tmp_path):
    def telling(model, name):
        """Makes the confidence follow the scores' lowest bits, so that a result shows any wrong column."""
        score = build.take(model.graph.outputs["scores"], [0], axis=1)
        low_bits = build.sub(build.add(score, 32), build.mul(build.shift(score, 6), 64))
        graph = Graph(model.graph.input, {**model.graph.outputs, "confidence": build.clamp(low_bits, 0, 100)})
        (model := replace(model, graph=graph)).save(tmp_path / name)
        keys = {"decoder": "int16", "header": ["time:u64"], "time_unit": "us", "engine": engine}
        return model, RouteSettings(model=str(tmp_path / name), **keys)

    (old, settings), (new, new_settings) = telling(spotter(), "old"), telling(word_spotter(RATE, width=4), "new")
    intake = Intake([Route(settings, runner_for(settings))], Journal(tmp_path))
    play(intake, [(1, message) for message in hop_messages(0, 54)])
    intake.journal.db.close()
    intake = Intake([Route(settings, runner_for(settings))], Journal(tmp_path))
    play(intake, [(1, message) for message in hop_messages(54, 57) + hop_messages(60, 113)])
    intake.swap(intake.routes[0], runner_for(new_settings))
    play(intake, [(100, message) for message in hop_messages(113, 117)])
    assert intake.routes[0].runner.is_live
    for device in "ab":
        own = windows(device).astype(float)
        wanted = old.reports(old.run(own[[*range(8), *range(60, 64)]])) + new.reports(new.run(own[64:68]))
        found = [{key: each[key] for key in wanted[0]} for each in outbox(intake) if each["device"] == device]
        assert found == wanted
        assert len({each["confidence"] for each in found}) > 8
