import logging
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sensors_sim.broker import Broker, find_mosquitto
from tests.support import families
from tests.support.environment import program

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLOW_FILES = (
    "test_access",
    "test_endurance",
    "test_status",
    "test_updates",
    "test_out",
    "test_heads",
    "test_in",
    "test_fleet",
    "test_robustness",
    "test_packaging",
    "test_odd_networks",
    "test_normal",
    "test_devices",
    "test_search",
    "test_methods",
    "test_blocks",
    "test_estimators",
)


def pytest_itemcollected(item):
    """Real recordings are large, two of the chips are slow to build for, and a command takes seconds to start."""
    chip = getattr(item, "callspec", None) and item.callspec.params.get("chip")
    if (
        item.path.stem in SLOW_FILES
        or "shared_data" in item.fixturenames
        or ("command" in item.fixturenames and item.path.parent.name != "cli")
        or ("family" in item.fixturenames and chip in ("rv32imc", "atmega328p"))
    ):
        item.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    if os.environ.get("EDGE_ML_NO_SKIPS") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("A test was skipped, and EDGE_ML_NO_SKIPS makes that a failure.", red=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("EDGE_ML_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def private_user_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZIG_GLOBAL_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "zig"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def numpy_is_the_reference():
    """In this process, a model's `predict` never turns to the native engine, unless a test allows it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edge_ml.engines.fastest.PATIENCE_SECONDS", math.inf)
        yield


@pytest.fixture(autouse=True)
def log_levels_end_with_the_test():
    """A command that runs in this process has its packages log more, which a later test would then see."""
    yield
    for package in ("edge_ml", "firmware_export", "gateway", "sensors_sim"):
        logging.getLogger(package).setLevel(logging.NOTSET)


@pytest.fixture(params=["installed", pytest.param("zig", marks=pytest.mark.slow)])
def either_compiler(request, monkeypatch):
    """Also as on a machine that has only what pip installs."""
    if request.param == "zig":
        monkeypatch.setenv("PATH", "")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("EDGE_ML_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("EDGE_ML_DATA does not name the folder of real recordings")
    return Path(folder).absolute()


@pytest.fixture
def broker(tmp_path):
    if not find_mosquitto():
        pytest.skip("mosquitto is not installed")
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium, driven by Selenium."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "disable-dev-shm-usage"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def command(tmp_path):
    """Runs `edge-ml` in a folder of its own, and holds it to an exit code."""

    def run(*arguments, expect=0, **options):
        words = [sys.executable, "-m", "edge_ml", *map(str, arguments)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == expect, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def motor_files(tmp_path):
    """A model and the recordings that it was trained on."""
    families.fitted("linear-svm").save(tmp_path / "motor.edgeml")
    families.motors().to_csv(tmp_path / "motor.csv", index=False)
    return tmp_path / "motor.edgeml", tmp_path / "motor.csv"
