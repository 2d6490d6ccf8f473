"""Payloads as devices really write them."""

import pytest

from edge_ml.model import Channel, Contract
from edge_ml.model.units import units_agree
from gateway.decoding import Decoding, Rejected, decoder_for
from tests.gateway.test_decoding import decoded

SENSOR = "urn:dev:ow:10e2073a01080063"
BEGAN = 1.7e9
ONE_NAME = [
    {"bn": SENSOR, "bt": BEGAN, "bu": "%RH", "v": 41},
    {"u": "lat", "v": 59.5},
    {"t": 60, "v": 42},
    {"t": 60, "u": "lat", "v": 59.75},
]


def rows(parts):
    return [row for *_, block in parts for row in block]


def senml(pack, *channels, **places):
    return decoded(pack, contract=Contract(channels), decoder="senml", channels=places)


def detail(payload, contract, **keys):
    with pytest.raises(Rejected) as rejection:
        decoder_for(Decoding(**keys), contract)("tele/plug/SENSOR", payload)
    return rejection.value.detail


@pytest.mark.parametrize(
    "payload",
    [
        b'{"x": "0.5", "y": " -2e0 "}',
        b'{"x": ["0.5"], "y": ["-2"]}',
        b'{"x": 0.5, "y": -2, "heat": nan}',
        b'{"x": 0.5, "y": -2, "more": [-nan, inf, -inf, ovf], "text": "a \\" nan"}',
    ],
)
def test_quoted_numbers_and_unused_nans_are_taken(payload):
    assert rows(decoded(payload)) == [[0.5, -2]]


@pytest.mark.parametrize("value", [b"nan", b"ovf", b'"nan"', b'"0,5"', b'"1_0"', b'"1e99"', b'""'])
def test_a_channel_still_needs_a_finite_number(value):
    assert decoded(b'{"y": 1, "x": %s}' % value) == "not_a_number"


def test_a_list_under_a_path_is_a_block_only_if_the_route_says_so():
    payload = b'{"ENERGY": {"Power": [12, 1900]}}'
    contract = Contract((Channel("power"),))
    advice = detail(payload, contract, channels={"power": "ENERGY.Power"})
    assert "ENERGY.Power[0]" in advice
    assert "blocks = true" in advice
    assert rows(decoded(payload, contract=contract, channels={"power": "ENERGY.Power[0]"})) == [[12]]
    assert rows(decoded(payload, contract=contract, channels={"power": "ENERGY.Power"}, blocks=True)) == [[12], [1900]]


def test_a_channel_takes_the_senml_records_in_its_own_unit():
    assert rows(senml(ONE_NAME, Channel("damp", "%RH"), damp=SENSOR)) == [[41], [42]]
    assert rows(senml(ONE_NAME, Channel("damp", "%"), damp=SENSOR)) == [[41], [42]]


def test_a_channel_with_no_unit_is_told_one_in_its_place():
    assert senml(ONE_NAME, Channel("damp"), damp=SENSOR) == "wrong_unit"
    assert rows(senml(ONE_NAME, Channel("damp"), damp=f"{SENSOR} [%RH]")) == [[41], [42]]
    assert senml(ONE_NAME, Channel("damp"), Channel("north"), damp="[%RH]", north="[lat]") == [
        (SENSOR, BEGAN, None, [[41, 59.5]]),
        (SENSOR, BEGAN + 60, None, [[42, 59.75]]),
    ]


def test_a_senml_record_with_only_a_base_value_has_that_value():
    pack = [{"bn": "d:", "bt": BEGAN, "bv": 20, "n": "heat"}, {"n": "heat", "t": 1, "v": 0.5}, {"n": "heat", "t": 2}]
    assert rows(senml(pack, Channel("heat"))) == [[20], [20.5], [20]]


@pytest.mark.parametrize(
    ("sent", "trained", "taken"),
    [("%", "%RH", False), ("%EL", "%RH", False), ("%", "%", True), ("mW", "MW", False), ("ug/m3", "µg/m³", True)],
)
def test_senml_units_mean_what_the_standard_says(sent, trained, taken):
    assert (senml([{"n": "a", "u": sent, "v": 1}], Channel("a", trained)) != "wrong_unit") == taken


def test_letter_case_counts_only_in_a_prefix():
    assert units_agree("M/S^2", "m/s²")
    assert units_agree("G", "g")
    assert not units_agree("MPa", "mPa")
