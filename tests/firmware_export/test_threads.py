"""Calls that are shared among threads give what one emulated chip gives."""

import pytest

from firmware_export.emulators import unicorn
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link

SOURCE = """
int deep(int depth) {
    volatile int own = depth;
    return depth ? deep(depth - 1) + own : 0;
}
"""


@pytest.mark.parametrize("name", ["cortex-m4", "rv32imc"])
def test_results_keep_their_order_and_the_deepest_stack_counts_on_any_thread(name, tmp_path, monkeypatch):
    monkeypatch.setattr(unicorn, "LONG_CALL_SECONDS", 0)
    monkeypatch.setattr(unicorn.os, "cpu_count", lambda: 4)
    chip = CHIPS[name]
    (tmp_path / "deep.c").write_text(SOURCE)
    compiler = cross_compiler(chip)
    image = link(compiler, compile_object(compiler, tmp_path / "deep.c", tmp_path), ["deep"])
    for deepest in range(20, 24):
        calls = [ChipCall("deep", 500 if at == deepest else at) for at in range(50)]
        alone, shared = unicorn.Emulator(chip, image), unicorn.Emulator(chip, image)
        assert shared.run_apart(calls) == list(alone.run(calls))
        assert shared.peak_stack == alone.peak_stack > 2000
