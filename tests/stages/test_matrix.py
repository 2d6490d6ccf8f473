"""Every chain that the parts can make either works everywhere, or is refused before the training."""

import json
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.data.events import answers_over_time, events_in
from edge_ml.engines.runner import Declaration, open_runner
from edge_ml.interchange.exported import export
from edge_ml.model import Task
from edge_ml.stages.catalogue import PARTS
from edge_ml.stages.chain import Chain
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from gateway.storage.intake import Message
from tests.support.families import assert_same_outputs
from tests.support.sounds import RATE, chirp
from tests.support.streams import classify

CHANNELS = ["left", "right"]
WINDOW, HOP = 640, 160
QUICK = {
    Task.CLASSIFY: {"model": "lda"},
    Task.REGRESS: {"model": "linear", "label": "pitch"},
    Task.MULTILABEL: {"model": "tree", "label": "rises,is_early"},
    Task.CLUSTER: {"model": "kmeans"},
    Task.ANOMALY: {"model": "mahalanobis", "normal": "up,down"},
}


def chains():
    """Takes one part of each role. A chain may also do without a role that has a default in `Chain`."""
    roles = {}
    for part in PARTS:
        roles.setdefault(part.role, [None] * hasattr(Chain, part.role)).append(part)
    found = [tuple(filter(None, parts)) for parts in product(*roles.values())]
    return [parts for parts in found if not clashes(parts)]


def clashes(parts):
    """Says whether one part refuses the option that asks for another. tests/training/test_options.py holds those."""
    asked = {part.asked_by[0] for part in parts if part.asked_by}
    return any(asked.intersection(part.needs.without) for part in parts)


def keywords_of(parts):
    asked = dict(part.asked_by for part in parts if part.asked_by)
    task = asked.get("task", Task.CLASSIFY)
    own = {"epochs": 3} if "model" in asked else {"features": asked.get("features", "haar") + ",mean,std"}
    return {"task": task, "window": WINDOW, "hop": HOP, "channels": CHANNELS} | QUICK[task] | asked | own


def unmet(parts):
    return [part for part in parts if keywords_of(parts)["task"] not in part.needs.tasks]


def named(parts):
    return "+".join(part.__name__ for part in parts)


def heard(sound):
    """The second microphone hears it later and softer."""
    return pd.DataFrame({"left": sound, "right": np.roll(sound, 3) / 2}).round()


@cache
def takes():
    rng = np.random.default_rng(0)
    frames = []
    for number in range(24):
        rises = number % 2
        answers = {
            "label": ["down", "up"][rises],
            "pitch": rises + number / 50,
            "rises": rises,
            "is_early": number < 12,
        }
        frames.append(heard(chirp(rises, 2 * WINDOW, rng)).assign(recording=number, **answers))
    return pd.concat([frame.assign(t=frame.index / RATE) for frame in frames], ignore_index=True)


@cache
def stream():
    rng = np.random.default_rng(1)
    sounds = [each for rises in (0, 1, 0, 1) for each in (chirp(rises, 2 * WINDOW, rng), rng.normal(0, 10, 2 * WINDOW))]
    frame = heard(np.concatenate(sounds))
    return frame.assign(t=frame.index / RATE)


def in_the_gateway(model):
    blocks = [stream()[first : first + 100] for first in range(0, len(stream()), 100)]
    bodies = [{"t": block["t"].iloc[0]} | block[CHANNELS].to_dict("list") for block in blocks]
    results = classify([Message("sensors/a/data", json.dumps(body).encode()) for body in bodies], model)[0]
    return [(round(result["t"] * RATE), result["prediction"]) for result in results]


def on_the_host(model, examples):
    if model.gives_events:
        events = events_in(answers_over_time(model, examples, model.run), model.decision)
        return [(event.row, model.labels[event.label]) for event in events]
    reports = model.reports(examples.run(model.contract, model.graph.run))
    return [(start + WINDOW - 1, report["prediction"]) for start, report in zip(examples.starts, reports, strict=True)]


@pytest.mark.parametrize("parts", [parts for parts in chains() if unmet(parts)], ids=named)
def test_a_chain_with_an_unmet_need_is_refused_before_the_training(parts, monkeypatch):
    monkeypatch.delattr("edge_ml.training.trainer.first_to_fit")
    first = unmet(parts)[0]
    with pytest.raises(
        edge_ml.InputError, match=f"is only for --task {' or '.join(first.needs.tasks)}, not"
    ) as refusal:
        edge_ml.train(takes(), **keywords_of(parts))
    assert str(refusal.value).startswith(first().name) and str(refusal.value).endswith(first.needs.reason)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [parts for parts in chains() if not unmet(parts)], ids=named)
def test_every_other_chain_answers_alike_in_a_stream_in_the_gateway_and_exported(parts, tmp_path):
    keywords = keywords_of(parts)
    edge_ml.train(takes(), **keywords).save(tmp_path / "m.edgeml")
    model = edge_ml.load(tmp_path / "m.edgeml")
    assert (bool(model.events), bool(model.learning)) == ("events" in keywords, "adaptive" in keywords)
    assert ("unknown" in model.labels) == ("unknown" in keywords)
    examples = examples_for(model, stream(), pads=False)
    windows = np.concatenate(list(examples.batches()))

    on_a_chip = verify(model, CHIPS["cortex-m4"], [model.quantize(windows[:6])], block=HOP // 2)
    assert on_a_chip.mismatches == 0 and bool(on_a_chip.learning) == bool(model.learning)

    expected = on_the_host(model, examples)
    assert expected and in_the_gateway(model) == expected

    for form in ("onnx", "tflite"):
        (tmp_path / f"m.{form}").write_bytes(export(model, form))
        exported = open_runner(tmp_path / f"m.{form}", form, Declaration())
        assert_same_outputs(exported.run(windows), model.run(windows))
