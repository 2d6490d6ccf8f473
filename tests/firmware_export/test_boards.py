"""An ESP32 through its stand-in and on Xtensa, and what a package does to build as `verify` measured."""

import json
import re
from dataclasses import replace

import pytest

import edge_ml
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators import xtensa
from firmware_export.targets.chips import CHIPS, chip_named
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from firmware_export.verify.verification import verify
from tests.support.chips import installed
from tests.support.environment import FIXTURES, program
from tests.support.families import fitted, motors
from tests.support.int8_model import every_kind_of_layer
from tests.support.stateful import stateful_model

MADE = {"network": every_kind_of_layer, "stateful": stateful_model}


def model_named(name):
    return MADE[name]() if name in MADE else edge_ml.load(next(FIXTURES.rglob(f"{name}.edgeml")))


@pytest.fixture
def with_xtensa():
    program(xtensa.GCC), program(xtensa.QEMU)


def test_an_esp32_needs_only_its_stand_in_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(xtensa, "GCC", "absent-gcc")
    with caplog.at_level("INFO"):
        found = verify(fitted("tree"), chip_named("ESP32 S3"))
    core = verify(fitted("tree"), CHIPS["rv32imc"])
    assert (found.estimated, found.xtensa_mismatches, core.estimated) == (True, None, False)
    assert (found.mismatches, found.flash_bytes, found.cycles) == (0, core.flash_bytes, core.cycles)
    assert "are estimates" in caplog.text and "install Debian's gcc-xtensa-lx106" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "block"), [("network", None), ("stateful", None), ("events", 8), ("sound-v2", None), ("baseline-v2", 8)]
)
def test_the_answers_are_right_on_xtensa(name, block, with_xtensa):
    model = model_named(name)
    found = verify(model, chip_named("esp32"), [model.check_counts], block=block)
    assert (found.mismatches, found.xtensa_mismatches) == (0, 0)


@pytest.mark.slow
def test_a_fault_that_only_xtensa_has_fails_the_command(with_xtensa, command, tmp_path):
    edge_ml.train(motors(), model="tree", window=64, features="std", chip="esp32").save(tmp_path / "m.edgeml")
    source = write_sources(model_sources(edge_ml.load(tmp_path / "m.edgeml"), "m"), tmp_path)[1]
    wrapped = """
    #undef m_predict
    int32_t m_predict(const m_input_t *window) {
    #ifdef __XTENSA__
        return 1 + right(window);
    #endif
        return right(window);
    }"""
    source.write_text("#define m_predict right\n" + source.read_text() + wrapped)
    done = command("verify", "m.edgeml", "--chip", "esp32", "--source", "m.c", "--json", expect=1)
    report = json.loads(done.stdout)
    assert report["mismatches"] == report["xtensa_mismatches"] == report["examples"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "chip"), [("network", "cortex-m4"), ("linear-svm", "atmega328p")])
def test_an_arduinos_build_for_size_is_as_fast_as_the_measured_one(name, chip, tmp_path):
    program(CHIPS[chip].gcc)
    build = Build(model_named(name), installed(chip), tmp_path, None, None)
    calls = [build.call(build.extremes[-1])]

    def slowdown(*flags):
        compiler = replace(build.compiler, command=(*build.compiler.command, *flags))
        image = link(compiler, compile_object(compiler, build.source, tmp_path, "-Os"), [calls[0].function])
        return runner(build.chip, image).count(calls) / build.runner.count(calls)

    assert slowdown("-DARDUINO") < 1.04 < slowdown("-DARDUINO", "-DEML_OWN_OPTIMIZATION")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["network", "sound-v2", "learned-normal", "kernels"])
def test_the_headers_stack_holds_the_measured_one(name):
    model = model_named(name)
    stated = dict(re.findall(r"#define M_(\w*)STACK_BYTES (\d+)", model_sources(model, "m")["m.h"]))
    found = verify(model, CHIPS["rv32imc"])
    others = [report.stack_bytes for report in (found.learning, found.level) if report]
    deepest = max(found.stack_bytes, found.run_stack_bytes, *others)
    assert deepest <= int(stated[""]) <= 1.5 * deepest + 2048
    assert found.stack_bytes <= int(stated.get("INVOKE_", stated[""]))
