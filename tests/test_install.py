"""The package as users get it: outside the checkout, in an environment of its own."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.mqtt import results_on, send, status_on, wait_until
from tests.support.streams import block

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(requirement, folder, *more, constraints=ROOT / "constraints.txt"):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run(
        [folder / "env/bin/pip", "install", "-q", "--no-compile", "-c", constraints, requirement, *more],
        check=True,
    )
    return folder / "env/bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(source, wheel, tmp_path):
    programs = install(f"{wheel}[all]" if source == "wheel" else f"edge-ml[all] @ git+file://localhost{ROOT}", tmp_path)
    assert json.loads(subprocess.check_output([programs / "edge-ml", "demo", "--json"], cwd=tmp_path))["passed"]


def test_the_gateway_extra_is_enough_for_a_gateway(wheel, broker, motor_files, tmp_path):
    programs = install(f"{wheel}[gateway]", tmp_path)
    installed = {p["name"] for p in json.loads(subprocess.check_output([programs / "pip", "list", "--format=json"]))}
    assert not installed & {"scikit-learn", "scipy", "pandas"}
    words = [programs / "edge-ml", "gateway", motor_files[0], "--broker", str(broker.address)]
    with subprocess.Popen(words, cwd=tmp_path) as gateway, results_on(broker) as results:
        try:
            assert status_on(broker) == b"online"
            send(broker, [block(0, 64)])
            wait_until(lambda: results)
        finally:
            gateway.terminate()
    assert gateway.returncode == 0
    refusal = subprocess.run(
        [programs / "edge-ml", "train", motor_files[1], "-o", "m"], cwd=tmp_path, capture_output=True
    )
    assert refusal.returncode == 2 and b"[train] extra" in refusal.stderr


def requirements(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    return [requirement for requirement in map(Requirement, lines) if requirement.name != "edge-ml"]


USERS_EXTRAS = ("train", "parquet", "firmware", "gateway", "onnx", "tflite", "networks", "policy", "studio", "all")
ON_OLDEST = [
    "tests/model/test_released_files.py",
    "tests/cli",
    "tests/data",
    "tests/policies/test_solving.py",
    "tests/gateway/test_decoding.py",
    "tests/gateway/test_service.py",
]


def test_the_oldest_versions_that_are_allowed_work(wheel, tmp_path):
    oldest = {}
    for requirement in requirements(*USERS_EXTRAS):
        (least,) = (Version(bound.version) for bound in requirement.specifier if bound.operator == ">=")
        oldest[requirement.name] = max(least, oldest.get(requirement.name, least))
    (pins := tmp_path / "oldest.txt").write_text("".join(f"{name}=={version}\n" for name, version in oldest.items()))
    programs = install(f"{wheel}[all]", tmp_path, "pytest", "hypothesis", constraints=pins)
    assert json.loads(subprocess.check_output([programs / "edge-ml", "demo", "--json"], cwd=tmp_path))["passed"]
    subprocess.run([programs / "pytest", "-q", "-m", "not slow", *ON_OLDEST], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("platform", "machine", "name", "wanted"),
    [
        ("win32", "AMD64", "tzdata", True),
        ("darwin", "x86_64", "ai-edge-litert", False),
        ("darwin", "arm64", "ai-edge-litert", True),
        ("linux", "x86_64", "ai-edge-litert", True),
    ],
)
def test_each_platform_asks_for_what_it_needs_and_can_get(platform, machine, name, wanted):
    host = {"sys_platform": platform, "platform_machine": machine}
    asked = [each.name for each in requirements("gateway", "tflite") if not each.marker or each.marker.evaluate(host)]
    assert (name in asked) == wanted
