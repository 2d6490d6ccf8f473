"""`verify --port` against the C of `export --probe`, on boards behind a pty."""

import json
import os
import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.data import examples_for
from edge_ml.model import Task
from edge_ml.ports import open_port
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.packaging.layouts import package_files, write_package
from firmware_export.probe import link, protocol
from firmware_export.probe.files import probe_sources, with_probe
from firmware_export.probe.verification import verify_board
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.firmware_export.test_packaging import SDKS, wide_window
from tests.support import knocks
from tests.support.boards import ON_A_HOST, QEMU_NANOSECONDS, Board, on_a_host, on_an_mps2, on_an_uno
from tests.support.chips import STRICT, WARY, with_a_changed_weight
from tests.support.environment import program
from tests.support.families import fitted
from tests.support.int8_model import every_kind_of_layer
from tests.support.stateful import stateful_model, streaming_network

slow = pytest.mark.slow
RESULT = {"prediction", "result"}
MODELS = {
    "regression": (lambda: fitted("linear regression"), RESULT, RESULT),
    "detector": (lambda: fitted("mahalanobis anomaly"), RESULT | {"level", "alarm"}, RESULT | {"level", "alarm"}),
    "events": (knocks.door, RESULT, RESULT | {"event"}),
    "int8": (every_kind_of_layer, RESULT | {"tensor"}, RESULT),
    "int8 with state": (streaming_network, RESULT | {"tensor"}, RESULT),
    "skipping with state": (lambda: stateful_model(1, 3), RESULT, RESULT),
    "detector with state": (lambda: stateful_model(task=Task.ANOMALY), RESULT, RESULT | {"level", "alarm"}),
}
"""Each has what is compared on windows, and in a stream."""


def sources_of(model):
    return model_sources(model, "m") | probe_sources(model, "m")


def some_counts(model, count=12):
    return np.random.default_rng(0).integers(-128, 128, (count, *model.input.shape), f"int{model.contract.bits}")


def checked(model, command, counts=None, inward=None, outward=None, **options):
    with Board(command, inward, outward) as board, open_port(board.device) as port:
        return verify_board(model, port, [some_counts(model) if counts is None else counts], **options)


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    """A model whose answers are wrong once any count is lost or taken twice, and the command of its board."""
    model = stateful_model()
    return model, [*on_a_host(sources_of(model), tmp_path_factory.mktemp("board")), "stream"]


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(link, "FIRST_WAIT", 0.01)
    monkeypatch.setattr(link, "READ_SECONDS", 0.005)


@slow
@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model_answers_as_the_reference_does(name, tmp_path):
    make, *parts = MODELS[name]
    model = make()
    command = on_a_host(sources_of(model), tmp_path)
    for serves, expected in zip(("windows", "stream"), parts, strict=True):
        report = checked(model, [*command, serves])
        assert (report.mismatches, report.examples - report.extreme_examples) == (0, 12)
        assert {part.partition(".")[0] for part in report.compared} == expected
    for compiler in ("clang", "C++ for AVR"):
        first, *flags = WARY[compiler].split()
        subprocess.run([program(first), *flags, *STRICT, "-fsyntax-only", "m_probe.c"], cwd=tmp_path, check=True)


@slow
@pytest.mark.parametrize(
    ("name", "old", "new", "part"),
    [
        ("events", "event = m_decide(", "event = 77 + m_decide(", "event"),
        ("detector", "alarm->ratio = (int16_t)", "alarm->ratio = 1 + (int16_t)", "alarm.ratio"),
        ("skipping with state", "state->to_skip = 2", "state->to_skip = 1", ""),
    ],
)
def test_a_fault_in_a_stream_is_a_mismatch(name, old, new, part, tmp_path):
    sources = sources_of(model := MODELS[name][0]())
    report = checked(model, [*on_a_host(sources | {"m.c": sources["m.c"].replace(old, new)}, tmp_path), "stream"])
    assert report.mismatches > 0
    assert part in report.first_mismatch


def test_lost_garbled_and_added_bytes_cost_only_retries(stateful, hurried):
    chance = random.Random(0)

    def noisy(board, data):
        at = chance.randrange(len(data))
        faults = [b"", bytes([data[at] ^ 1 << chance.randrange(8)]), b"~log\r\n" + data[at : at + 1]]
        return data[:at] + chance.choice(faults) + data[at + 1 :] if chance.random() < 0.15 else data

    report = checked(*stateful, inward=noisy, outward=noisy)
    assert report.mismatches == 0
    assert report.retries > 0


def test_a_console_that_changes_line_ends_and_takes_flow_control_does_no_harm(stateful):
    def console(board, data):
        return data.replace(b"\r", b"\n").replace(b"\n", b"\r\n").translate(None, b"\x11\x13")

    counts = np.resize(np.array([10, 13, 17, 19, 125, 126]), some_counts(stateful[0]).shape)
    assert checked(*stateful, counts, console, console).mismatches == 0


def test_a_board_that_boots_when_its_port_opens_is_waited_for(stateful, hurried):
    def booting(board, data):
        if board.frames > 3:
            return data
        board.say(b"\xff\x00rst:0x1 (POWERON_RESET) ~ boot}\r\n")
        return b""

    assert checked(*stateful, inward=booting).mismatches == 0


def at_counts(numbers, act):
    """Acts on the board before those frames of counts, however often the host has asked again."""
    seen = []

    def inward(board, data):
        if data.startswith(b"C") and data not in seen[-1:]:
            seen.append(data)
            if len(seen) in numbers:
                act(board)
        return data

    return inward


def test_after_a_reset_the_recording_starts_again(stateful):
    report = checked(*stateful, inward=at_counts([5], Board.reset))
    assert (report.mismatches, report.resets) == (0, 1)


def test_a_board_that_is_reset_again_and_again_is_refused(stateful):
    with pytest.raises(InputError, match="was reset 3 times"):
        checked(*stateful, inward=at_counts(range(3, 999, 3), Board.reset))


def test_an_unplugged_board_is_reported(stateful):
    with pytest.raises(InputError, match=r"was lost .* Plug the board in again"):
        checked(*stateful, inward=at_counts([5], lambda board: setattr(board, "plugged", False)))


def test_a_silent_board_is_given_up_before_its_receive_buffer_is_full(monkeypatch):
    for name in ("FIRST_WAIT", "LONGEST_WAIT", "ANSWER_SECONDS", "READ_SECONDS"):
        monkeypatch.setattr(link, name, getattr(link, name) / 20)
    master, slave = os.openpty()
    with os.fdopen(master, "rb", 0) as board, os.fdopen(slave), open_port(os.ttyname(slave), 10**6) as port:
        (line := link.Link(port, 256)).port.write_timeout = None
        with pytest.raises(InputError, match="has been silent"):
            line.send(np.zeros(100, np.int8))
        assert protocol.FRAME_BYTES <= len(board.read(4096)) < 64


def test_a_silent_port_is_refused(stateful, monkeypatch):
    monkeypatch.setattr(link, "BOOT_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"no probe answers at 115200 baud\. It sent nothing"):
        checked(stateful[0], ["sleep", "60"])


def test_other_firmware_is_refused_with_what_it_printed(stateful, monkeypatch):
    def printing(board, data):
        board.say(b"\x1b[2Jcalm 99%\r\n")
        return b""

    monkeypatch.setattr(link, "BOOT_SECONDS", 2)
    with pytest.raises(InputError, match=r'no probe answers .* It sent ".*\?\[2Jcalm 99%'):
        checked(*stateful, inward=printing)


def test_a_port_that_echoes_is_refused(stateful):
    with pytest.raises(InputError, match="echoes what it is sent"):
        checked(stateful[0], ["cat"])


def test_another_model_is_refused(stateful):
    other = replace(stateful[0], labels=tuple(f"{label}!" for label in stateful[0].labels))
    with pytest.raises(InputError, match=f"holds the model {stateful[0].id[:16]}, and this one is {other.id[:16]}"):
        checked(other, stateful[1])


def test_another_version_of_the_protocol_is_refused(stateful, monkeypatch):
    for module in (link, protocol):
        monkeypatch.setattr(module, "VERSION", 2)
    with pytest.raises(InputError, match="speaks version 1 of the protocol, and this edge-ml version 2"):
        checked(*stateful)


def test_a_stream_is_not_passed_on_a_board_that_checks_windows(stateful):
    with pytest.raises(InputError, match="the board checks windows"):
        checked(stateful[0], [stateful[1][0], "windows"], stream=True)


@slow
def test_a_cortex_m4_is_timed_by_its_own_clock(tmp_path):
    sources, counts = sources_of(model := every_kind_of_layer()), some_counts(every_kind_of_layer(), 4)
    report = checked(model, on_an_mps2(sources, "windows", tmp_path), counts)
    emulated = verify(model, CHIPS["cortex-m4"], [counts])
    assert (report.mismatches, report.entry) == (0, "invoke")
    assert report.milliseconds * 1e6 / QEMU_NANOSECONDS == pytest.approx(emulated.instructions, rel=0.03)
    assert (report.modelled.cycles, report.modelled.clock_hz) == (emulated.cycles, 25_000_000)


@slow
def test_a_cortex_m4_shows_one_changed_weight(tmp_path):
    model = fitted("linear-svm")
    sources = sources_of(model) | model_sources(model, "m", chip=CHIPS["cortex-m4"])
    changed = sources | {"m.c": with_a_changed_weight(sources["m.c"])}
    found = [checked(model, on_an_mps2(each, "windows", tmp_path)).mismatches for each in (sources, changed)]
    assert found[0] == 0 < found[1]


@slow
def test_a_cortex_m4_gives_the_events_of_a_recording(tmp_path):
    model = knocks.door()
    counts = next(examples_for(model, knocks.stream()[0][:1500]).counts(model.contract))
    report = checked(model, on_an_mps2(sources_of(model), "stream", tmp_path), counts)
    assert (report.mismatches, report.entry) == (0, "event")


def test_the_commands_check_an_uno_and_find_one_changed_weight(command, motor_files, tmp_path):
    model, recording = motor_files
    recording.write_text("".join(recording.read_text().splitlines(keepends=True)[:300]))
    command("export", model, "--format", "arduino", "--probe", "--chip", "uno", "-o", "libraries/motor")
    library = tmp_path / "libraries/motor"
    with Board(on_an_uno(library / "examples/motor_probe/motor_probe.ino", tmp_path)) as board:
        report = json.loads(command("verify", model, recording, "--port", board.device, "--json").stdout)
    assert report["mismatches"] == 0 < report["examples"] - report["extreme_examples"]
    assert (report["modelled"]["chip"], report["modelled"]["clock_hz"]) == ("atmega328p", 16_000_000)
    assert report["milliseconds"] == pytest.approx(report["modelled"]["milliseconds"], rel=0.5)
    (library / "src/motor.c").write_text(with_a_changed_weight((library / "src/motor.c").read_text()))
    with Board(on_an_uno(library / "examples/motor_probe/motor_probe.ino", tmp_path)) as board:
        printed = command("verify", model, "--port", board.device, "--baud", "115200", expect=1).stdout
    assert "on the board and" in printed
    assert "modelled, not silicon" in printed


@slow
def test_an_uno_checks_a_window_that_takes_three_quarters_of_its_ram(tmp_path):
    model = wide_window(features="std", chip="uno")
    files = with_probe(package_files(model, "arduino", "m"), model, "arduino", "m")
    write_package(files, "arduino", "m", tmp_path / "libraries/m")
    report = checked(
        model, on_an_uno(tmp_path / "libraries/m/examples/m_probe/m_probe.ino", tmp_path), some_counts(model, 2)
    )
    assert (report.mismatches, report.resets, report.entry) == (0, 0, "predict")


@slow
@pytest.mark.parametrize("form", SDKS)
def test_a_package_builds_its_responder_with_stand_ins_for_its_sdk(form, tmp_path):
    model, cmake = fitted("tree"), program("cmake")
    write_package(with_probe(package_files(model, form, "pump"), model, form, "pump"), form, "pump", tmp_path / "pump")
    project = "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nadd_executable(app main.c)\n"
    sdk = "set(COMPONENT_LIB component)\n" + SDKS[form] % {"option": "EDGE_ML_PUMP", "cmake": "zephyr"}
    write_sources({"CMakeLists.txt": project + sdk, "main.c": ON_A_HOST.replace("m_probe", "pump_probe")}, tmp_path)
    for step in ([cmake, "-S", ".", "-B", "build"], [cmake, "--build", "build"]):
        subprocess.run(step, cwd=tmp_path, check=True)
    assert checked(model, [tmp_path / "build/app", "windows"]).mismatches == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["export", "-o", "m.onnx", "--probe"], "--probe is for the formats"),
        (["verify", "--baud", "9600"], "--baud is for --port"),
        (["verify", "--port", "absent", "--ram", "2k"], "are for an emulated chip"),
        (["verify", "--port", "absent"], "Cannot open the port absent"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, message, command, motor_files):
    assert message in command(words[0], motor_files[0], *words[1:], expect=2).stderr
