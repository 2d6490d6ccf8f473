"""The C that learns, against the reference."""

import json
import subprocess

import numpy as np
import pytest
from unicorn import UC_HOOK_BLOCK

import edge_ml
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model.learning.memory import Status
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.unicorn import ARGUMENTS, Emulator
from firmware_export.targets.chips import CHIPS, DoesNotFitError
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.checks import result_rows
from firmware_export.verify.verification import verify
from tests.support.adaptive import ON_MOTORS, alarms, classifier, counts_for, detector, noise, on_motors, rows_of
from tests.support.chips import STRICT, WARY, installed
from tests.support.environment import FIXTURES, program
from tests.support.families import motors

KINDS = [*ON_MOTORS, "wide rows"]
MAIN = """
#include <stdio.h>
#include "m.h"
int main(void) {
    static m_memory_t memory;
    static m_input_t window[M_WINDOW * M_CHANNELS];
    m_result_t result;
    int32_t label;
    if (!fread(&memory, sizeof memory, 1, stdin)) return 3;
    while (fread(&label, sizeof label, 1, stdin) && fread(window, sizeof window, 1, stdin)) {
        const int32_t status = m_learn(&memory, window, label);
        m_run_with(&memory, window, &result);
        if (m_predict_with(&memory, window) != result.prediction) return 4;
        fwrite(&status, sizeof status, 1, stdout);
        fwrite(&result, sizeof result, 1, stdout);
    }
    fwrite(&memory, sizeof memory, 1, stdout);
    return 0;
}
"""


def sanitized(model, folder):
    """A function that learns on the host. It gives each step's status and the result after it, and the last memory."""
    (folder / "main.c").write_text(MAIN)
    source = write_sources(model_sources(model, "m"), folder)[1]
    flags = ["-std=c99", "-O1", "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    subprocess.run([program("gcc"), *flags, folder / "main.c", source, "-o", folder / "main"], check=True)

    def learn(memory, counts, labels):
        windows = counts.astype(f"int{model.contract.bits}")
        steps = b"".join(np.int32(label).tobytes() + x.tobytes() for label, x in zip(labels, windows, strict=True))
        output = subprocess.check_output([folder / "main"], input=memory + steps)
        return np.frombuffer(output[: -len(memory)], np.int32).reshape(len(counts), -1), output[-len(memory) :]

    return learn


def test_verify_compares_every_step_and_measures_it():
    report = verify(detector(), CHIPS["cortex-m0"])
    learning = report.learning
    assert (report.mismatches, report.float_or_division, learning.memory_bytes) == (
        0,
        [],
        detector().learning.memory.size,
    )
    assert learning.steps > 32 and learning.learn_instructions > learning.answer_instructions > 0
    assert learning.ram_bytes == report.window_bytes + learning.memory_bytes + learning.stack_bytes


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("chip", "block"), [("cortex-m0", 1), ("cortex-m4", None)])
def test_each_kind_learns_as_the_reference(kind, chip, block):
    report = verify(on_motors(kind), CHIPS[chip], [counts_for(kind)], most_compared=5, block=block)
    assert (report.mismatches, report.float_or_division) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["baseline", "prototypes"])
@pytest.mark.parametrize(("chip", "block"), [("atmega328p", 8), ("atmega328p", None), ("rv32imc", None)])
def test_each_chip_learns_as_the_reference(stem, chip, block):
    model, counts = edge_ml.load(FIXTURES / f"{stem}-v2.edgeml"), np.load(FIXTURES / f"{stem}-v2.npz")["counts"]
    report = verify(model, installed(chip), [counts], optimize="size", most_compared=5, block=block)
    assert (report.mismatches, report.float_or_division) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_words_in_a_memory_can_make_a_step_overflow(kind, tmp_path):
    model, rng = on_motors(kind), np.random.default_rng(0)
    learning, learn = model.learning, sanitized(model, tmp_path)
    layout, pool = learning.step.layout, extreme_counts(model.graph.input)
    for words in (
        *np.full((2, layout.words), [[-(2**15)], [2**15 - 1]]),
        *rng.choice([-(2**15), 0, 1, 9, 2**15 - 1], (4, layout.words)),
        *rng.integers(-(2**15), 2**15, (4, layout.words)) >> rng.integers(12, size=(4, 1)),
    ):
        memory = words.astype(np.int16)
        counts, labels = pool[rng.integers(len(pool), size=12)], rng.integers(-1, 10, 12)
        rows, last = learn(learning.memory.pack(memory), counts, labels)
        for at, label in enumerate(labels):
            window = counts[[at]]
            assert learning.learn(memory, window, label)[0] == rows[at, 0]
            outputs = learning.answers(memory, window) if learning.is_ready(memory) else model.graph.run(window)
            outputs["scores"] = outputs["scores"][:, : len(model.labels)]
            assert result_rows(outputs)[0].tolist() == rows[at, 1:].tolist()
        assert last == learning.memory.pack(memory)


@pytest.mark.slow
def test_learning_goes_on_well_beyond_what_a_counter_holds(tmp_path):
    model, X = detector(), noise(100_000, 30, 2)
    rows, _ = sanitized(model, tmp_path)(bytes(model.learning.memory.size), model.quantize(X), np.zeros(len(X)))
    assert set(rows[31:, 0]) == {Status.ENOUGH}
    assert 0.002 < (rows[-20_000:, 1] == model.labels.index("anomaly")).mean() < 0.02


@pytest.mark.slow
def test_the_host_learns_what_the_device_does(tmp_path):
    model, X = classifier(), np.concatenate([rows_of("leak", 5), rows_of("far", 5), noise(200, 0, 30)])
    labels = [3] * 5 + [4] * 5 + [-1] * 200
    rows, _ = sanitized(model, tmp_path)(bytes(model.learning.memory.size), model.quantize(X), labels)
    outputs = model.learn(X[:10], ["leak"] * 5 + ["far"] * 5).run(X[10:])
    assert np.array_equal(rows[10:, 1:3], result_rows(outputs)[:, :2])
    assert set(rows[10:, 1]) == set(range(5))


@pytest.mark.slow
def test_a_window_that_the_samples_overtake_is_not_learned(tmp_path):
    model, chip = on_motors("detector"), CHIPS["cortex-m0"]
    compiler = cross_compiler(chip)
    source = write_sources(model_sources(model, "m"), tmp_path)[1]
    image = link(compiler, compile_object(compiler, source, tmp_path), ["m_feed", "m_learn_last"])
    main, handler = Emulator(chip, image), Emulator(chip, image)
    samples = np.concatenate(counts_for("detector")[:6:2])
    layout, size, arrivals = model.learning.memory, 2048, []

    def fed(state, block):
        handler.write(0, state)
        handler.write(1, block.tobytes())
        handler.call("m_feed", third=len(block))
        return handler.read(ARGUMENTS[0], size)

    def interrupt(*_):
        if arrivals and (block := arrivals.pop(0)) is not None:
            main.write(1, fed(main.read(ARGUMENTS[1], size), block))

    def learned(state, blocks):
        arrivals[:] = blocks
        main.write(0, bytes(layout.size))
        main.write(1, state)
        return main.call("m_learn_last"), main.read(ARGUMENTS[0], layout.size)

    def after(window):
        memory = layout.empty()
        model.learning.learn(memory, window[None])
        return Status.MORE_NEEDED, layout.pack(memory)

    main.core.hook_add(UC_HOOK_BLOCK, interrupt)
    state, nothing = fed(bytes(size), samples[:32]), (Status.NO_WINDOW, bytes(layout.size))
    assert learned(bytes(size), []) == nothing
    assert learned(state, [None] * 60 + [samples[32:47]]) == after(samples[:32])
    assert learned(state, [None] * 60 + [samples[32:80]]) == after(samples[48:80])
    assert learned(state, ([None] * 60 + [samples[:32]]) * 200) == nothing


@pytest.mark.slow
@pytest.mark.parametrize("compiler", WARY)
def test_the_c_builds_with_no_warning(compiler, tmp_path):
    name, *flags = WARY[compiler].split()
    for kind in ("detector", "detector of states", "classifier"):
        source = write_sources(model_sources(on_motors(kind), "m"), tmp_path)[1]
        subprocess.run([program(name), *flags, *STRICT, "-O2", "-c", source, "-o", tmp_path / "m.o"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(differs == 0u) ? 1 : 0", "(differs == 0u) ? 1 : 1"),
        ("if (change->numbers[0] >= 0)", "if (change->numbers[0] >= -9)"),
        ("m_memory_status(memory) == M_ENOUGH", "m_memory_status(memory) > M_ENOUGH"),
        ("memory->words)[i] = 0;", "memory->words)[i] = 1;"),
    ],
)
def test_a_change_to_the_c_is_a_mismatch(old, new, tmp_path):
    model = classifier(slots=2)
    sources = model_sources(model, "m")
    assert old in sources["m.c"]
    write_sources(sources | {"m.c": sources["m.c"].replace(old, new)}, tmp_path)
    report = verify(model, CHIPS["cortex-m0"], source=tmp_path)
    assert report.mismatches == report.learning.mismatches > 0


@pytest.mark.slow
def test_a_budget_holds_with_the_memory_and_the_code_that_learns():
    model = edge_ml.train(motors(), window=32, adaptive=True, flash="8k", ram="2k", stream=True, time_limit=5)
    learning = verify(model, CHIPS["cortex-m0"], optimize=model.facts["optimize"], block=1).learning
    assert (learning.flash_bytes, learning.ram_bytes) == (
        model.facts["cost"]["flash_bytes"],
        model.facts["cost"]["ram_bytes"],
    )
    assert learning.flash_bytes <= 8192 and learning.ram_bytes <= 2048
    with pytest.raises(DoesNotFitError):
        verify(model, CHIPS["cortex-m0"].within(None, learning.ram_bytes - 4), block=1)


@pytest.mark.slow
def test_a_learned_model_needs_no_room_to_go_on_learning(caplog):
    small = CHIPS["cortex-m0"].within(2500, None)
    with pytest.raises(DoesNotFitError, match="To learn, it needs"):
        verify(detector(), small)
    report = verify(detector().learn(noise(40)), small)
    assert (report.mismatches, report.learning) == (0, None) and "no room" in caplog.text


@pytest.mark.slow
def test_the_commands_from_training_to_a_taught_model(command, tmp_path):
    frame = motors()
    is_new = frame["label"] == "imbalance"
    frame[~is_new].to_csv(tmp_path / "known.csv", index=False)
    frame[is_new].to_csv(tmp_path / "new.csv", index=False)
    frame[is_new].drop(columns="label").to_csv(tmp_path / "bare.csv", index=False)
    trained = command("train", "known.csv", "--model", "lda", "--window", 128, "--adaptive", "-o", "m.edgeml")
    assert "for 8 prototypes" in trained.stdout
    assert "the new class imbalance" in command("learn", "m.edgeml", "new.csv", "-o", "a.edgeml").stdout
    named = json.loads(command("learn", "m.edgeml", "bare.csv", "--as", "imbalance", "-o", "b.edgeml", "--json").stdout)
    assert named["id"] == edge_ml.load(tmp_path / "a.edgeml").id
    assert json.loads(command("evaluate", "a.edgeml", "new.csv", "--json").stdout)["accuracy"] > 0.9
    assert "Name their class with --as" in command("learn", "m.edgeml", "bare.csv", "-o", "c.edgeml", expect=2).stderr
    assert "also an input" in command("learn", "m.edgeml", "new.csv", "-o", "m.edgeml", expect=2).stderr
    assert "Learning, with learn and predict_with" in command("verify", "m.edgeml").stdout
    assert "learned: " in command("inspect", "a.edgeml").stdout
    command("report", "a.edgeml", "new.csv", "-o", "a.html")


@pytest.mark.slow
def test_the_command_learns_only_normal_rows(command, tmp_path):
    detector().save(tmp_path / "m.edgeml")
    X = np.concatenate([noise(50, 40), noise(20, 80)]).astype(np.float32)
    rows = [f"{','.join(map(str, row))},{'calm' if at < 50 else 'loud'}" for at, row in enumerate(X)]
    (tmp_path / "own.csv").write_text("\n".join([",".join([*detector().contract.names, "label"]), *rows]))
    assert "--normal" in command("learn", "m.edgeml", "own.csv", "-o", "own.edgeml", expect=2).stderr
    assert "Left out 20" in command("learn", "m.edgeml", "own.csv", "--normal", "calm", "-o", "own.edgeml").stderr
    learned = edge_ml.load(tmp_path / "own.edgeml")
    assert learned.id == detector().learn(X, ["calm"] * 50 + ["loud"] * 20, normal="calm").id
    assert np.array_equal(learned.scores(X), detector().learn(X[:50]).scores(X)) and alarms(learned, X[50:]) == 1
    assert json.loads(command("evaluate", "own.edgeml", "own.csv", "--json").stdout)["auc"] == 1


EVENTS_WITH = """
#include <stdio.h>
#include "m.h"
int main(void) {
    static m_state_t trained, state;
    static m_memory_t memory;
    m_input_t sample[M_CHANNELS];
    for (int at = 0; fread(sample, sizeof sample, 1, stdin); at++) {
        m_feed(&trained, sample, 1);
        m_feed(&state, sample, 1);
        if (at < 100) {
            m_learn_last(&memory, &state, M_CLASSES);
            continue;
        }
        const int before = m_event(&trained), after = m_event_with(&memory, &state);
        if (before >= 0) printf("trained %s\\n", m_label(before));
        if (after >= 0) printf("learned %s\\n", after == M_CLASSES ? "new" : m_label(after));
    }
    return 0;
}
"""


def events_with(model, rows, folder):
    write_sources(model_sources(model, "m") | {"main.c": EVENTS_WITH}, folder)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover"]
    subprocess.run([program("gcc"), *flags, "main.c", "m.c", "-o", "main"], cwd=folder, check=True)
    lines = subprocess.check_output([folder / "main"], input=model.quantize(rows).tobytes()).decode().splitlines()
    return {who: [line.split()[1] for line in lines if line.startswith(who)] for who in ("trained", "learned")}


def test_a_detector_that_has_learned_is_debounced(tmp_path):
    """A single stray row is no event, and a lasting fault is one."""
    rows = noise(200, centre=3, spread=0.1, seed=2)
    rows[120] += 2
    rows[150:170] += 2
    model = detector()
    assert events_with(model, rows, tmp_path) == {"trained": ["anomaly"], "learned": ["normal", "anomaly", "normal"]}


def test_a_taught_class_gives_events(tmp_path):
    rows = np.concatenate([rows_of("leak", 100), rows_of("run", 20), rows_of("leak", 20, seed=5)])
    assert events_with(classifier(), rows, tmp_path)["learned"] == ["run", "new"]


@pytest.mark.slow
def test_a_wrong_event_with_a_memory_is_a_mismatch(tmp_path):
    model = classifier(slots=2)
    sources = model_sources(model, "m")
    head, _, tail = sources["m.c"].rpartition("status == M_ENOUGH")
    write_sources(sources | {"m.c": f"{head}status > M_ENOUGH{tail}"}, tmp_path)
    counts = [model.quantize(rows_of("leak", 80))[:, None]]
    assert verify(model, CHIPS["cortex-m0"], counts, source=tmp_path, block=1).learning.mismatches > 0
