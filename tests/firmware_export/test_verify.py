import json
import shutil

import numpy as np
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.model.cost import Cost
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.chips import CHIPS, DoesNotFitError, parse_size
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from firmware_export.verify.cost import cost
from firmware_export.verify.verification import verify
from tests.support.chips import EVERY_CHIP, installed, with_a_changed_weight
from tests.support.families import fitted, real_and_extreme_counts


@pytest.mark.parametrize("chip", EVERY_CHIP)
def test_stages_sum_to_the_totals_and_cost_gives_the_same_totals(chip):
    model, counts = fitted("forest"), real_and_extreme_counts("forest")[:4]
    report = verify(model, installed(chip), [counts], optimize="size")
    assert (report.examples, report.mismatches, report.float_or_division) == (4 + report.extreme_examples, 0, [])
    assert report.ram_bytes == report.window_bytes + report.stack_bytes > report.window_bytes
    assert sum(stage.flash_bytes for stage in report.stages) == report.flash_bytes
    assert sum(stage.instructions for stage in report.stages) == report.instructions
    named = [stage for stage in report.stages if stage.name != "other"]
    assert sum(stage.flash_bytes for stage in named) > 0.95 * report.flash_bytes
    assert sum(stage.instructions for stage in named) == report.instructions
    assert cost(model, CHIPS[chip], counts, "size") == Cost(report.flash_bytes, report.ram_bytes, report.instructions)


def test_a_model_fits_to_the_last_byte_and_is_refused_beyond_it(command, tmp_path, either_compiler):
    (model := fitted("tree")).save(tmp_path / "m.edgeml")
    report = verify(model, CHIPS["cortex-m0"])
    flash, ram = report.flash_bytes, report.ram_bytes
    fits = command("verify", "m.edgeml", "--flash", flash, "--ram", ram, "--json")
    assert json.loads(fits.stdout)["flash_bytes"] == flash
    refusal = command("verify", "m.edgeml", "--flash", flash - 1, "--ram", ram - 1, expect=2).stderr
    assert f"{flash:,} bytes of flash, and there are {flash - 1:,}" in refusal
    assert f"{ram:,} bytes of RAM (the window alone takes 6), and there are {ram - 1:,}" in refusal


@pytest.mark.parametrize(("window", "bound"), [(400, ""), (1500, "at least "), (6000, "at least ")])
def test_a_window_too_large_for_the_atmega_is_refused(window, bound):
    rows = np.random.default_rng(0).normal(size=(8, window, 3))
    model = edge_ml.train(rows, [0, 1] * 4, model="linear-svm", features="std")
    needs = rf"needs {bound}[\d,]+ bytes of RAM \(the window alone takes {window * 6:,}\), and there are 2,048"
    with pytest.raises(DoesNotFitError, match=needs + r"\. Try training with a smaller --window"):
        cost(model, installed("atmega328p"), model.quantize(rows[:1]))


@pytest.mark.parametrize(("tables", "size"), [(2, 20_000), (4, 20_000), (7, 30_000), (1, 40_000)])
def test_tables_too_large_for_the_atmega_are_refused(tables, size, tmp_path):
    """Past its flash, past what can be simulated, past what can be addressed, and past what avr-gcc takes."""
    (source := tmp_path / "m.c").write_text(
        "#include <avr/pgmspace.h>\n"
        + "".join(f"static const int8_t t{at}[{size}] PROGMEM = {{{at + 1}}};\n" for at in range(tables))
        + f"long m_predict(int *x) {{ return {' + '.join(f'pgm_read_byte(t{at} + *x)' for at in range(tables))}; }}"
    )
    with pytest.raises(DoesNotFitError, match=rf"{tables * size // 1000},\d+ bytes of flash, and there are 32,768"):
        Build(fitted("tree"), installed("atmega328p"), tmp_path, source, None).ram_bytes()


def test_sizes_as_users_type_them():
    assert [parse_size(text, "--ram") for text in ("2048", "2k", "1.5 KiB", "1MB")] == [2048, 2048, 1536, 2**20]
    with pytest.raises(InputError, match='--ram is a size such as 2048 or 16k, not "-1"'):
        parse_size("-1", "--ram")


@pytest.mark.parametrize(("there", "missing"), [("avr-gcc", "simavr"), ("simavr", "avr-gcc")])
def test_a_missing_tool_is_named_with_its_package(there, missing, monkeypatch, tmp_path):
    chip, model = installed("atmega328p"), fitted("tree")
    (tmp_path / there).symlink_to(shutil.which(there))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=rf"needs {missing}\. On Debian: apt install gcc-avr avr-libc simavr"):
        verify(model, chip)


@pytest.mark.parametrize("chip", EVERY_CHIP)
def test_the_self_test_passes_until_a_weight_changes(chip, tmp_path):
    target = installed(chip)
    source = write_sources(model_sources(fitted("linear regression"), "m", self_test=True), tmp_path)[1]

    def failures():
        compiler = cross_compiler(target)
        image = link(compiler, compile_object(compiler, source, tmp_path), ["m_self_test"])
        assert image.static_bytes == 0
        return next(runner(target, image).run([ChipCall("m_self_test", 0)])).returned

    assert failures() == 0
    source.write_text(with_a_changed_weight(source.read_text()))
    assert failures() > 0
