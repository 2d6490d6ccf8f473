"""The package as users get it: outside the checkout, in an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gateway.test_routes import block
from tests.gateway.test_service import results_on, send, status_on, wait_until

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run(
        [folder / "env/bin/pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", requirement],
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
