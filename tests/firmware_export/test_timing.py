import json
import subprocess
from dataclasses import replace

import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.api import budget_for
from edge_ml.model.cost import Cost
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.calls import ChipCall
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS, DoesNotFitError, chip_named, unit_of
from firmware_export.targets.compiler import cross_compiler, host_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.verification import verify
from tests.support.chips import installed
from tests.support.families import fitted, motors

# Assembly, and its cycles by the manuals. The first two arguments point to memory.
M0PLUS = {
    "movs r2, #1; muls r2, r2; sxth r2, r2": 3,
    "ldr r2, [r0]; ldrh r3, [r1]; str r2, [r0]; strb r2, [r0]; ldr r2, [sp]": 10,
    "movs r2, #0; ldrsh r3, [r0, r2]; str r3, [r0, r2]": 5,
    "ldm r0!, {r2, r3}; stm r1!, {r0, r2, r3}": 3 + 4,
    "push {r4, r5, r6}; pop {r4, r5, r6}": 4 + 4,
    "movs r2, #10; 1: subs r2, #1; bne 1b": 1 + 9 * 3 + 2,
    "mov r3, lr; bl 1f; mov lr, r3; b 2f; 1: push {r4, lr}; pop {r4, pc}; 2:": 1 + 3 + 3 + 5 + 1 + 2,
}
M4 = {
    "mla r2, r2, r2, r2; smlad r2, r2, r2, r2; smull r2, r3, r2, r2; ssat r2, #8, r2": 4,
    "ldr r2, [r0]; adds r2, #1; ldrsh r3, [r0, #2]; adds r2, #1; ldr ip, [r0], #4": 8,
    "ldr r2, [r0]; ldr ip, [r1, #4]; ldrb r3, [r0]": 4,
    "str r0, [r0]; ldr ip, [r0]; ldr r3, [ip]": 1 + 2 + 2,
    "ldr r2, [r1]; ldr.w r3, [r0, r2]": 4,
    "movs r2, #0; str r3, [r0, r2]; str.w r3, [r0, r2, lsl #2]; strh ip, [r0, #2]": 6,
    "ldrd r2, r3, [r0]; strd r2, r3, [r0], #8; ldm r0, {r2, r3, ip}": 3 + 3 + 4,
    "push {r4-r11}; pop {r4-r11}": 9 + 9,
    "vpush {d8, d9}; vpop {d8, d9}; vldr s0, [r0]; vmov r2, r3, d0": 5 + 5 + 2 + 1,
    "movs r2, #3; sdiv r3, r2, r2; udiv r3, r2, r2": 25,
    "movs r2, #10; 1: subs r2, #1; bne 1b": 1 + 9 * 4 + 2,
    "movs r2, #0; cbnz r2, 1f; cbz r2, 1f; nop; 1:": 1 + 1 + 3,
    "movs r2, #0; tbb [pc, r2]; .byte 2, 0; nop; nop": 1 + 4 + 1,
}
M3 = {
    "mul r2, r3, r2; mla r2, r2, r2, r2; mls r2, r2, r2, r2; ssat r2, #8, r2": 1 + 2 + 2 + 1,
    "smull r2, r3, r2, r2; umull r2, r3, r2, r2; smlal r2, r3, r0, r1; umlal r2, r3, r0, r1": 5 + 5 + 7 + 7,
    "ldr r2, [r0]; ldr ip, [r1, #4]; movs r2, #3; sdiv r3, r2, r2; udiv r3, r2, r2": 3 + 25,
}
M7 = {"ldr r2, [r0]; ldm r0, {r2, r3}; movs r2, #10; 1: subs r2, #1; bne 1b": 3 + 20}
"""It has no model, so each instruction counts once."""
RV32 = {
    "lw a2, 0(a0); lh a3, 2(a0); lw a2, 0(sp); sw a2, 0(a0); li a2, 1": 8,
    "mul a2, a2, a2; mulh a2, a2, a2; divu a2, a2, a2; sub t0, t1, t2": 39,
    "li a2, 10; 1: addi a2, a2, -1; bnez a2, 1b": 1 + 9 * 4 + 2,
}


@pytest.mark.parametrize(
    ("core", "cases", "to_return"),
    [
        ("cortex-m0", M0PLUS, 2),
        ("cortex-m4", M4, 3),
        ("cortex-m33", M4, 3),
        ("rv32imc", RV32, 3),
        ("cortex-m3", M3, 3),
        ("cortex-m7", M7, 1),
    ],
)
def test_assembly_of_known_cost_takes_its_cycles(core, cases, to_return, tmp_path):
    form = "%s; ret" if core == "rv32imc" else ".syntax unified; %s; bx lr"
    names = [f"case{at}" for at in range(len(cases))]
    function = '__attribute__((naked)) void %s(void) { __asm__("%s"); }\n'
    (source := tmp_path / "cases.c").write_text(
        "".join(function % (name, form % text) for name, text in zip(names, cases, strict=True))
    )
    compiler = cross_compiler(CHIPS[core])
    chip = Emulator(CHIPS[core], link(compiler, compile_object(compiler, source, tmp_path), names))
    results = chip.counted(ChipCall(name, bytes(8), bytes(8)) for name in names)
    assert {text: result.cycles - to_return for text, result in zip(cases, results, strict=True)} == cases


@pytest.mark.slow
def test_the_self_test_gives_its_slowest_prediction_on_a_clock_that_wraps(tmp_path):
    main = """
        #include "m.h"
        static uint32_t now(void) {
            static const uint32_t steps[10] = {0, 7, 1000, 300, 1000, 9, 1000, 8, 1000, 5};
            static uint32_t time = 0xFFFFFFFFu - 1100, calls;
            return time += steps[calls++];
        }
        int main(void) {
            uint32_t longest = 12345;
            return m_self_test_timed(now, &longest) != 0 || longest != 300;
        }"""
    write_sources(model_sources(fitted("tree"), "m", self_test=True) | {"main.c": main}, tmp_path)
    host_compiler().run(tmp_path / "m.c", tmp_path / "main.c", "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_boards_go_by_the_names_that_people_type():
    assert [chip_named(name).name for name in BOARDS] == list(BOARDS)
    typed = ["RP2040", "Pico 2", "nRF52840", "ESP32C3", "esp32_c3", "Cortex-M0+", "cortex-m4f", "STM32F4"]
    meant = ["rp2040", "rp2350", "nrf52840", "esp32-c3", "esp32-c3", "cortex-m0", "cortex-m4", "stm32f4"]
    assert [chip_named(name).name for name in typed] == meant
    assert [unit_of(name) for name in ("uno", "atmega328p", "rp2040", None)] == 2 * ["cycles"] + 2 * ["instructions"]
    with pytest.raises(InputError, match=r'no chip "pic16"\. Choose a core \(cortex-m0.*a board \(.*esp32-c3'):
        chip_named("pic16")


def test_a_boards_memory_is_the_limit_until_a_lower_one_is_given():
    assert budget_for("samd21", None, "4k", None).limits[:2] == (256 * 1024, 4096)
    assert budget_for("samd21", "1M", None, None).limits[:2] == (256 * 1024, 32 * 1024)


def test_a_stream_that_is_too_slow_is_over_the_budget():
    budget = budget_for("samd21", None, None, None, stream=True)
    assert budget.allows(Cost(100, 100, 100, processor_share=0.98))
    assert not budget.allows(Cost(100, 100, 100, processor_share=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rp2040", "rp2350", "nrf52840", "esp32-c3", "uno"])
def test_a_board_has_its_cores_figures_and_a_time(name, command, tmp_path):
    board = BOARDS[name]
    (model := fitted("tree")).save(tmp_path / "m.edgeml")
    core = verify(model, installed(board.core))
    report = json.loads(command("verify", "m.edgeml", "--chip", name.upper(), "--json").stdout)
    assert (report["chip"], report["mismatches"], core.milliseconds) == (name, 0, None)
    assert (report["instructions"], report["cycles"]) == (core.instructions, core.cycles)
    assert report["milliseconds"] == pytest.approx(core.cycles / board.megahertz / 1000)
    assert core.cycles == core.instructions if name == "uno" else core.cycles > core.instructions


@pytest.mark.slow
def test_a_model_too_large_for_a_board_is_refused_by_its_name():
    installed("atmega328p")
    with pytest.raises(DoesNotFitError, match=r"does not fit this uno.*there are 2,048"):
        verify(edge_ml.train(motors(), window=384, model="tree", features="std"), chip_named("uno"))


@pytest.mark.slow
def test_verify_gives_a_streams_share_and_refuses_one_that_cannot_keep_up(command, tmp_path):
    model = fitted("boosting")
    cycles = verify(model, CHIPS["cortex-m0"], block=1).cycles

    def at_share(share, expect):
        rate_hz = share * 48e6 * model.contract.hop / cycles
        replace(model, contract=replace(model.contract, rate_hz=rate_hz)).save(tmp_path / "m.edgeml")
        return command("verify", "m.edgeml", "--chip", "samd21", "--stream", expect=expect)

    said = at_share(0.99, 0).stdout
    assert "99% of the processor" in said and "no wait states" in said
    assert "cannot keep up with its rate on this samd21" in at_share(1.01, 2).stderr


@pytest.mark.slow
def test_training_for_a_board_gives_only_a_stream_that_keeps_up():
    fast = motors().assign(t=lambda rows: rows.index / 100_000)
    options = {"window": 64, "stream": True, "chip": "samd21"}
    with pytest.raises(InputError, match="cannot keep up with its rate on this samd21"):
        edge_ml.train(fast, model="logistic", features="std,fft", **options)
    model = edge_ml.train(fast, time_limit=10, **options)
    assert 0.2 < verify(model, chip_named("samd21"), block=1).processor_share <= 1
