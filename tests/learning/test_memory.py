"""A memory's bytes, and adaptive models in files."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import open_engine
from edge_ml.interchange.exported import export
from edge_ml.model import file_format
from edge_ml.model.learning.memory import HEADER
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.model import from_bytes
from tests.support.adaptive import classifier, detector, noise, rows_of
from tests.support.environment import FIXTURES
from tests.support.families import assert_same_outputs, fitted


def memory_of(model, counts, labels):
    memory = model.learning.memory.empty()
    model.learning.learn(memory, counts, labels)
    return memory


@pytest.mark.parametrize("saved_anew", [False, True])
@pytest.mark.parametrize("stem", ["baseline", "prototypes"])
def test_a_memory_of_version_1_is_still_learned_and_read(stem, saved_anew):
    model, recorded = edge_ml.load(FIXTURES / f"{stem}-v2.edgeml"), np.load(FIXTURES / f"{stem}-v2.npz")
    counts, content = recorded["counts"], recorded["memory"].tobytes()
    assert model.content[6:8] == b"\2\0" and content[:10] == b"\1\0" + bytes.fromhex(model.id)[:8]
    if saved_anew:
        model = from_bytes(replace(model).content, "m")
    learning = model.learning
    assert learning.memory.pack(memory_of(model, counts, recorded["labels"])) == content
    assert_array_equal(learning.answers(learning.memory.unpack(content), counts)["scores"], recorded["scores"])


def test_a_memory_belongs_to_the_program_that_reads_it_and_not_to_the_facts():
    model = detector()
    for_a_chip = edge_ml.train(noise(300, seed=9), task="anomaly", window=1, adaptive=True, chip="cortex-m4")
    content = model.learning.memory.pack(memory_of(model, model.quantize(noise(40)), 0))
    assert for_a_chip.id != model.id and for_a_chip.learning.memory.unpack(content).any()
    others = [detector(false_alarms=0.2), edge_ml.train(noise(300, seed=8), task="anomaly", window=1, adaptive=True)]
    assert len({each.learning.owner for each in (model, *others)}) == 3


def test_a_file_holds_the_functions_that_learn(monkeypatch):
    model, counts = classifier(), classifier().quantize(rows_of("far", 9))
    content, expected = model.content, memory_of(model, counts, 3)
    monkeypatch.setattr(Prototypes, "nodes", None)
    assert_array_equal(memory_of(from_bytes(content, "m"), counts, 3), expected)


def test_any_changed_bit_is_refused():
    model = detector()
    memory = model.learning.memory
    content = memory.pack(memory_of(model, model.quantize(noise(40)), np.zeros(40, int)))
    for whole in (content, bytes(memory.size)):
        for bit in range(8 * memory.size):
            changed = (int.from_bytes(whole) ^ 1 << bit).to_bytes(memory.size)
            with pytest.raises(InputError, match=r"damaged|that of the model"):
                memory.unpack(changed)
    assert not memory.unpack(bytes(memory.size)).any()
    with pytest.raises(InputError, match=f"that of the model {memory.owner}"):
        classifier().learning.memory.unpack(content)
    with pytest.raises(InputError, match=f"has {HEADER.size} bytes"):
        memory.unpack(content[: HEADER.size])


@pytest.mark.parametrize(
    "engine", ["numpy", *(pytest.param(e, marks=pytest.mark.slow) for e in ("native", "onnx", "tflite"))]
)
def test_a_learned_model_is_an_ordinary_one_that_answers_as_its_memory_does(engine):
    X = np.concatenate([rows_of("far", 40), noise(60, 3, 20)])
    for model, y, label in ((detector(), None, 0), (classifier(), "far", 3)):
        learned = from_bytes(model.learn(X[:40], y).content, "m")
        counts = model.quantize(X)[:, None]
        expected = model.learning.answers(memory_of(model, counts[:40], label), counts)
        expected["scores"] = expected["scores"][:, : len(learned.labels)]
        assert_same_outputs(open_engine(learned, engine)[1](counts), expected)
        assert (
            learned.facts["learned"] == {"model": model.id, "windows": 40, "slots": 1}
            and "validation" not in learned.facts
        )


def test_a_learned_model_has_no_code_for_free_slots():
    def size(slots):
        return sum(node.size for node in detector(slots=slots).learn(noise(40)).graph.nodes)

    assert size(None) == size(1)


def test_a_model_that_is_not_adaptive_says_so():
    model = fitted("linear-svm")
    with pytest.raises(InputError, match="--adaptive"):
        model.learn(np.zeros((5, 64, 3)), "new")


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (detector, {"slots": 10**6}),
        (detector, {"margin": "3"}),
        (detector, {"spreads": np.zeros(2, int)}),
        (detector, {"allowances": np.full(3, -(2**31))}),
        (detector, {"more": 1}),
        (classifier, {"radius": 0}),
        (classifier, {"known": np.zeros((2, 9), int)}),
        (classifier, {"known": 5}),
    ],
)
def test_a_malformed_way_to_learn_is_refused(model, change):
    document = file_format.unpack(model().content, "")[1]
    document["learning"]["with"] |= change
    with pytest.raises(InputError, match="m is damaged"):
        from_bytes(file_format.pack(document), "m")


def test_an_export_says_that_it_cannot_learn(caplog):
    export(fitted("linear-svm"), "onnx")
    assert not caplog.messages
    export(detector(), "onnx")
    assert "cannot learn" in caplog.text
