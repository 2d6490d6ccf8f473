import re

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.ir.extremes import extreme_counts
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets import compiler
from firmware_export.targets.chips import CHIPS, QEMU
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.answers import wrong_answers, wrong_around
from firmware_export.verify.build import Build
from firmware_export.verify.verification import FLOAT_OR_DIVISION, verify
from tests.support.chips import QUICK_CHIPS, installed, with_a_changed_weight
from tests.support.environment import program
from tests.support.families import FAMILIES, assert_same_outputs, fitted, real_and_extreme_counts


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "numpy"])
@pytest.mark.parametrize("family", FAMILIES)
def test_engine_matches_reference(family, engine):
    model, counts = fitted(family), real_and_extreme_counts(family)
    assert_same_outputs(open_engine(model, engine)[1](counts), model.graph.run(counts))


@pytest.mark.parametrize("chip", [*QUICK_CHIPS, pytest.param("cortex-m33", marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FAMILIES)
def test_chip_matches_reference_and_links_no_float_or_division(family, chip, tmp_path):
    """Each family meets both settings. The M4 and the M33 always have speed, where their DSP code is."""
    turn = list(FAMILIES).index(family) + (chip == "atmega328p")
    optimize = "speed" if chip in ("cortex-m4", "cortex-m33") else ("speed", "size")[turn % 2]
    build, counts = Build(fitted(family), installed(chip), tmp_path, None, optimize), real_and_extreme_counts(family)
    full, extremes = build.full_runner(), len(extreme_counts(build.model.graph.input))
    assert wrong_answers(build, full, np.concatenate([counts[:8], counts[-extremes:]])) == 0
    assert wrong_around(build, full) == 0
    assert not any(map(FLOAT_OR_DIVISION.match, build.image.symbols))
    assert build.image.static_bytes == 0 < build.runner.peak_stack


@pytest.mark.parametrize("chip", [name for name, chip in CHIPS.items() if chip.zig_flags])
@pytest.mark.slow
def test_zig_serves_where_there_is_no_gcc(chip, monkeypatch, tmp_path):
    if CHIPS[chip].needs_qemu:
        (tmp_path / QEMU).symlink_to(program(QEMU))
    monkeypatch.setenv("PATH", str(tmp_path))
    report = verify(fitted("mlp"), CHIPS[chip])
    assert (report.compiler[:3], report.mismatches, report.float_or_division) == ("zig", 0, [])


def test_numpy_serves_where_there_is_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(compiler, "find_spec", lambda _: None)
    assert open_engine(fitted("tree"))[0] == "numpy"
    with pytest.raises(InputError, match="needs a C compiler"):
        open_engine(fitted("tree"), "native")


def test_a_built_engine_is_cached(monkeypatch):
    assert open_engine(fitted("tree"))[0] == "native"
    monkeypatch.setenv("CC", "false")
    assert open_engine(fitted("tree"))[0] == "native"


def test_one_changed_weight_fails_the_command(command, tmp_path):
    fitted("linear-svm").save(tmp_path / "pump.edgeml")
    command("export", "pump.edgeml", "--format", "c", "-o", "c")
    command("verify", "pump.edgeml", "--source", "c")
    source = tmp_path / "c" / "pump.c"
    source.write_text(with_a_changed_weight(source.read_text()))
    assert re.search(r"mismatches +[1-9]", command("verify", "pump.edgeml", "--source", "c", expect=1).stdout)


@pytest.mark.parametrize("chip", ["cortex-m0", "atmega328p"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("values[i] -", "0 * values[i] -"), ('"normal"', '"x"'), ("= counts[i]", "= 0"), ("-= M_HOP", "-= 1")],
)
def test_a_change_around_the_prediction_is_a_mismatch_too(old, new, chip, tmp_path):
    source = write_sources(model_sources(model := fitted("voting knn"), "m"), tmp_path)[1]
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    build = Build(model, installed(chip), tmp_path, source, None)
    assert wrong_around(build, build.full_runner())


def test_features_pca_and_mlp_link_nothing_but_their_own_code(tmp_path, either_compiler):
    cross = compiler.cross_compiler(CHIPS["cortex-m0"])
    compiled = compile_object(cross, write_sources(model_sources(fitted("mlp"), "m"), tmp_path)[1], tmp_path)
    assert all(re.match("m_|stage|eml_", name) for name in link(cross, compiled, ["m_predict", "m_run"]).symbols)
    assert any(map(FLOAT_OR_DIVISION.match, link(cross, compiled, ["m_quantize"]).symbols))


def test_the_emulator_counts_instructions_and_stack_exactly(tmp_path):
    (tmp_path / "loop.c").write_text(
        """__attribute__((naked)) void loop(void) {
            __asm__(".syntax unified; push {r4, r5, lr}; movs r0, #10; 1: dmb; subs r0, #1; bne 1b; pop {r4, r5, pc}");
        }"""
    )
    cross = compiler.cross_compiler(CHIPS["cortex-m0"])
    chip = Emulator(CHIPS["cortex-m0"], link(cross, compile_object(cross, tmp_path / "loop.c", tmp_path), ["loop"]))
    chip.call("loop")
    with chip.counting():
        chip.call("loop")
    assert (chip.instructions, chip.peak_stack) == (2 + 10 * 3 + 1, 12)
