"""A detector's level in C, against the host."""

import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import edge_ml
from edge_ml.model.alarm import LEVELS
from edge_ml.model.learning.memory import Status
from firmware_export.codegen.entries import stream_of
from firmware_export.codegen.levels import alarm_type
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.packaging.example import example_for
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support.adaptive import counts_for, detector, noise, on_motors
from tests.support.chips import installed
from tests.support.environment import FIXTURES, program

pytestmark = pytest.mark.slow

START = """
#include <stdio.h>
#include "m.h"
static m_alarm_t alarm;
static m_state_t state;
static m_input_t window[M_WINDOW * M_CHANNELS];
#define READ(x) fread(&x, sizeof x, 1, stdin)
#define WRITE(x) fwrite(&x, sizeof x, 1, stdout)
#define SAY(x) do { const int32_t said = x; WRITE(said); } while (0)
int main(void) {
"""
IN_BURSTS = """
while (READ(window)) {
    m_reset(&state);
    if (m_level_last(&state, &alarm) != M_NO_ANSWER) return 3;
    m_feed(&state, window, M_WINDOW);
    if (m_level_last(&state, &alarm) == M_NO_ANSWER || m_level_last(&state, &alarm) != M_NO_ANSWER) return 4;
    WRITE(alarm);
}"""


def run(model, statements, given, folder):
    write_sources(model_sources(model, "m") | {"main.c": f"{START}{statements}\nreturn 0;}}"}, folder)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover"]
    subprocess.run([program("gcc"), *flags, "main.c", "m.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], input=given)


def reports(model, written):
    alarms = np.frombuffer(written, alarm_type(model))
    return model.alarm.reports(model.contract, {name: alarms[name][:, None] for name in ("level", "feature", "ratio")})


def shaking(count, seed=0, gain=1):
    return np.random.default_rng(seed).normal(size=(count, 64, 2)) * [1, gain]


@cache
def trained(**options):
    return edge_ml.train(shaking(200), task="anomaly", **{"features": "mean,std,haar"} | options)


FAULT = np.concatenate([shaking(10, 1), shaking(10, 2, gain=3), shaking(20, 3)])


def test_a_fault_raises_the_hosts_levels_across_gaps_and_each_window_counts_once(tmp_path):
    model = trained()
    written = run(model, IN_BURSTS, model.quantize(FAULT).tobytes(), tmp_path)
    assert reports(model, written) == model.levels(FAULT)
    alarms = np.frombuffer(written, alarm_type(model))
    assert [LEVELS[alarms[at]["level"]] for at in (9, 19, 39)] == ["normal", "alarm", "normal"]
    assert (alarms[9]["windows"], LEVELS[alarms[39]["worst"]]) == (10, "alarm")
    assert np.array(model.labels)[alarms["prediction"]].tolist() == model.predict(FAULT).tolist()
    assert f"{alarms[19]['feature']:3}  {model.contract.names[1]}: " in (tmp_path / "m.h").read_text()


@pytest.mark.parametrize("options", [{}, {"watch": "score", "model": "forest"}])
def test_with_a_memory_the_level_is_that_of_the_model_that_learned(options, tmp_path):
    model, lesson = trained(adaptive=True, **options), shaking(60, 5)
    statements = """
    static m_memory_t memory;
    alarm.sensitivity = 130;
    for (int i = 0; READ(window); i++) {
        if (i < 60) { m_learn(&memory, window, 0); } else { m_level_with(&memory, window, &alarm); WRITE(alarm); }
    }"""
    written = run(model, statements, model.quantize(np.concatenate([lesson, FAULT])).tobytes(), tmp_path)
    learned = model.learn(lesson)
    assert reports(model, written) == replace(learned, alarm=replace(learned.alarm, sensitivity=130)).levels(FAULT)


def test_any_bytes_in_an_alarm_are_safe_and_junk_starts_anew(tmp_path):
    model, rng = trained(), np.random.default_rng(0)
    kind, window = alarm_type(model), model.quantize(FAULT[12]).tobytes()
    alarms = np.frombuffer(rng.bytes(200 * kind.itemsize), kind).copy()
    alarms[0] = 0
    alarms["words"][100:] = np.where(rng.random(alarms["words"][100:].shape) < 0.5, *model.alarming.layout.bounds)
    statements = "while (READ(alarm) && READ(window)) { m_level(window, &alarm); WRITE(alarm); }"
    after = np.frombuffer(run(model, statements, b"".join(x.tobytes() + window for x in alarms), tmp_path), kind)
    assert (after[:100] == after[0]).all() and set(after["level"]) <= {0, 1, 2}


def test_a_window_of_a_stream_is_learned_once_and_a_dead_sensor_not_at_all(tmp_path):
    model = trained(adaptive=True)
    statements = """
    static m_memory_t memory;
    while (READ(window)) {
        m_reset(&state);
        m_feed(&state, window, M_WINDOW);
        for (int i = 0; i < 3; i++) SAY(m_learn_last(&memory, &state, 0));
    }
    SAY(M_DEAD_SENSOR);"""
    windows = np.concatenate([shaking(2, 1), shaking(1, gain=0)])
    said = np.frombuffer(run(model, statements, model.quantize(windows).tobytes(), tmp_path), np.int32)
    assert said.tolist() == [Status.MORE_NEEDED, Status.NO_WINDOW, Status.NO_WINDOW] * 2 + [Status.DEAD_SENSOR] * 4


@pytest.mark.parametrize(("spread", "is_poor"), [(1, 0), (8, 1)])
def test_a_poor_lesson_is_said_and_the_status_stays(spread, is_poor, tmp_path):
    model = detector(slots=1)
    statements = """
    static m_memory_t memory;
    while (READ(window)) m_learn(&memory, window, 0);
    SAY(m_lesson_is_poor(&memory));
    SAY(m_memory_status(&memory));"""
    said = run(model, statements, model.quantize(noise(300, spread=spread)).tobytes(), tmp_path)
    assert np.frombuffer(said, np.int32).tolist() == [is_poor, Status.ENOUGH]


@pytest.mark.parametrize("block", [None, 8])
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4", "cortex-m33", "rv32imc", "atmega328p"])
def test_each_chip_gives_the_references_levels_with_and_without_a_memory(chip, block):
    model, target = on_motors("detector"), replace(installed(chip), ram_bytes=None, flash_bytes=None)
    report = verify(model, target, [counts_for("detector")], optimize="size", most_compared=2, block=block)
    assert (report.mismatches, report.level.mismatches) == (0, 0) and report.level.steps > 150


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("alarm->ratio = (int16_t)told[4]", "alarm->ratio = 0"),
        ("m_alarm_is_sound(alarm) == 0", "m_alarm_is_sound(alarm) == 2"),
        ("(alarm->sensitivity == 0)", "(alarm->sensitivity >= 0)"),
    ],
)
def test_a_change_to_the_c_of_the_level_is_a_mismatch(old, new, tmp_path):
    sources = model_sources(trained(), "m")
    assert old in sources["m.c"]
    write_sources(sources | {"m.c": sources["m.c"].replace(old, new)}, tmp_path)
    report = verify(trained(), CHIPS["cortex-m0"], source=tmp_path)
    assert report.mismatches == report.level.mismatches > 0


def test_a_stored_detector_has_a_level_and_needs_no_room_for_it(caplog):
    model = edge_ml.load(next(FIXTURES.rglob("mahalanobis-anomaly.edgeml")))
    report = verify(model, CHIPS["cortex-m0"])
    assert report.mismatches == 0 and report.level.flash_bytes > report.flash_bytes
    assert verify(model, CHIPS["cortex-m0"].within(report.flash_bytes, None)).level is None
    assert "With its level, it needs" in caplog.text


def test_c_that_has_no_level_is_still_verified(tmp_path, caplog):
    sources = model_sources(detector(), "m")
    older = {name: text.replace("m_level", "m_a").replace("m_lesson_is", "m_b") for name, text in sources.items()}
    write_sources(older, tmp_path)
    report = verify(detector(), CHIPS["cortex-m0"], source=tmp_path)
    assert (report.mismatches, report.level) == (0, None) and "gives no level" in caplog.text


def test_the_level_watches_less_where_it_would_not_fit():
    flash = 2**20
    for watch in ("bands", "swings", "score"):
        model = trained(model="mahalanobis", flash=flash)
        level = verify(model, CHIPS["cortex-m0"], optimize=model.facts["optimize"]).level
        assert model.facts["options"]["watch"] == watch and example_for(model).level
        assert level.flash_bytes == model.facts["cost"]["flash_bytes"] <= flash
        flash = verify(model, CHIPS["cortex-m0"], optimize="size").level.flash_bytes - 50


def test_a_detector_with_no_room_for_any_level_is_kept_unless_one_was_asked_for(caplog):
    flash = verify(trained(model="mahalanobis", watch="score"), CHIPS["cortex-m0"], optimize="size").flash_bytes + 50
    model = trained(model="mahalanobis", flash=flash)
    assert model.facts["cost"]["flash_bytes"] <= flash and not example_for(model).level
    assert "Only the prediction fits" in caplog.text
    with pytest.raises(edge_ml.InputError, match="bytes of flash"):
        trained(model="mahalanobis", flash=flash, watch="score")


def test_the_level_does_not_make_a_stream_keep_samples():
    model = trained(model="mahalanobis", features="mean,stdev,haar", stream=True)
    assert model.alarm.channels and not any("samples" in ring.name for ring in stream_of(model).rings)


AROUND_THE_START_UP = """
#include <stdio.h>
#include <string.h>
#include "pump.h"
#define eeprom_read(to, size) fread(to, size, 1, stdin)
#define eeprom_write(from, size) puts("saved")
#define show puts
#define show_level(level) (void)(level)
static int is_erased(const void *bytes, size_t size) {
    return *(const unsigned char *)bytes == 0xFF && !memcmp(bytes, (const char *)bytes + 1, size - 1);
}
%s
int main(void) {
    pump_input_t sample[PUMP_CHANNELS];
    at_start();
    while (fread(sample, sizeof sample, 1, stdin)) if (pump_feed(&state, sample, 1)) for_each_window();
    return 0;
}
"""


def test_the_documented_start_up_learns_in_a_new_device_and_not_after_a_torn_save(tmp_path):
    model, page = detector(), (FIXTURES.parents[1] / "docs/learning.md").read_text()
    main = AROUND_THE_START_UP % page.partition("## On a chip")[2].partition("```c")[2].partition("```")[0]
    write_sources(model_sources(model, "pump") | {"main.c": main}, tmp_path)
    subprocess.run([program("gcc"), "main.c", "pump.c", "-o", "main"], cwd=tmp_path, check=True)
    counts, words = model.quantize(noise(120)), model.learning.memory.empty()
    model.learning.learn(words, counts[:, None])
    whole = model.learning.memory.pack(words)

    def shown(memory):
        return subprocess.check_output([tmp_path / "main"], input=memory + counts.tobytes()).decode().splitlines()

    assert shown(bytes(len(whole))) == shown(b"\xff" * len(whole)) == ["saved", "learned"]
    assert shown(whole) == []
    assert shown(whole[:40].ljust(len(whole), b"\xff")) == ["memory lost: press the button"]
