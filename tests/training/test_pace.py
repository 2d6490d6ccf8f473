"""A model keeps up with its samples on the chip that it was chosen for."""

import json

import pytest
from joblib import parallel_config

import edge_ml
from edge_ml import InputError
from edge_ml.training import search
from edge_ml.training.search import candidates
from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS, chip_named
from firmware_export.verify.verification import verify
from tests.support import knocks
from tests.support.families import motors

pytestmark = pytest.mark.slow
DEAR = {"window": 64, "model": "logistic", "features": "std,fft"}


def at_rate(hz):
    return motors().assign(t=lambda rows: rows.index / hz)


@pytest.fixture
def first_and_last(monkeypatch):
    """A search of the preferred candidate and the last resort."""

    def propose(*given):
        first, *_, last = candidates.propose(*given)
        return [first, last]

    monkeypatch.setattr(search, "propose", propose)
    with parallel_config(backend="sequential"):
        yield


@pytest.mark.usefixtures("first_and_last")
@pytest.mark.parametrize("stream", [False, True])
def test_the_searchs_choice_for_a_bare_core_keeps_up_on_a_usual_board(stream):
    model = edge_ml.train(motors(), window=64, chip="cortex-m0", stream=stream)
    assert 0.5 < verify(model, chip_named("samd21"), block=1).processor_share < 0.9
    assert model.facts["cost"]["clock_hz"] == 48e6 and model.facts["options"].get("stream", False) == stream


@pytest.mark.usefixtures("first_and_last")
def test_a_faster_clock_is_spent_too():
    model = edge_ml.train(motors(), window=64, stream=True, mhz=64)
    assert 0.7 < verify(model, CHIPS["cortex-m0"].at(64), block=1).processor_share < 0.8
    assert model.facts["options"]["mhz"] == 64


@pytest.mark.usefixtures("first_and_last")
def test_where_nothing_keeps_up_with_a_usual_clock_the_search_warns_and_still_gives_its_best(caplog):
    model = edge_ml.train(at_rate(5e6), window=64, features="std,fft", chip="cortex-m0", stream=True)
    assert model.facts["kind"] == "blend" and "cannot keep up with its rate on this cortex-m0 at 48 MHz" in caplog.text


def test_a_stream_that_falls_behind_a_clock_that_was_given_is_refused():
    with pytest.raises(InputError, match="cannot keep up with its rate on this cortex-m0 at 1 MHz"):
        edge_ml.train(motors(), stream=True, mhz=1, **DEAR)


@pytest.mark.parametrize(
    ("hz", "clock", "keeps_up"), [(2000, [], True), (100_000, [], False), (2000, ["--mhz", 9], True)]
)
@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_train_and_verify_tell_the_same_pace(stream, hz, clock, keeps_up, command, tmp_path):
    at_rate(hz).to_csv(tmp_path / "m.csv", index=False)
    options = [f"--{name}={value}" for name, value in DEAR.items()]
    trained = command("train", "m.csv", "-o", "m.edgeml", "--chip", "cortex-m0", *options, *stream, *clock)
    verified = command("verify", "m.edgeml", "m.csv", "--json", *stream)
    assert ("At 9 MHz, an" if clock else "At 48 MHz (usual for this core; --mhz gives yours)") in trained.stdout
    assert ("cannot keep up" not in trained.stderr) == ("cannot keep up" not in verified.stderr) == keeps_up
    share = edge_ml.load(tmp_path / "m.edgeml").facts["cost"]["processor_share"]
    assert json.loads(verified.stdout)["processor_share"] == pytest.approx(share, rel=0.01)


def test_a_model_of_events_is_held_to_the_cost_of_its_stream_unasked():
    options = {"events": True, "model": "lda", "rate": 100, "chip": "cortex-m0"}
    costs = [edge_ml.train(knocks.takes(), stream=stream, **options).facts["cost"] for stream in (False, True)]
    assert costs[0] == costs[1]
    with pytest.raises(InputError, match="bytes of RAM"):
        edge_ml.train(knocks.takes(), ram=costs[1]["ram_bytes"] - 1, **options)


@pytest.mark.parametrize("mhz", [0, -48, 48e6, float("nan")])
def test_a_clock_that_is_not_in_megahertz_is_refused(mhz):
    with pytest.raises(InputError, match="--mhz is the clock in megahertz"):
        edge_ml.train(motors(), mhz=mhz)


def test_every_core_has_the_clock_of_one_of_its_boards():
    assert all(
        any(board.core == name and board.megahertz * 1e6 == core.clocked.clock_hz for board in BOARDS.values())
        for name, core in CHIPS.items()
    )


def test_the_demos_own_model_keeps_up(command, tmp_path):
    command("demo", "--time-limit", 1)
    model = edge_ml.load(tmp_path / "edge-ml-demo" / "model.edgeml")
    assert "kernels" in model.facts["features"] and verify(model, chip_named("samd21"), block=1).processor_share < 1
