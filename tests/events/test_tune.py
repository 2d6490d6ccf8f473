"""`edge-ml tune`, and the options of `evaluate` that judge a model."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.cli.events import thinned, trigger_in_words
from edge_ml.cli.requirements import Requirement
from edge_ml.errors import InputError
from edge_ml.model.model import from_bytes
from edge_ml.scoring import alarms
from tests.support import knocks
from tests.support.families import fitted, motors

FIXTURES = Path(__file__).parents[1] / "fixtures"
DETECTORS = ["v1/forest-anomaly", "v1/mahalanobis-anomaly", "v2/learned-normal", "baseline-v2"]
REPORT = {"accuracy": 0.9, "auc": None, "classes": [{"label": "a b", "recall": 0.5}], "events": {"false": 3}}


def reloaded(model):
    return from_bytes(model.content, "tuned")


def room(seed):
    """Unlabelled background, with bumps of many sizes that are somewhat like knocks."""
    rng = np.random.default_rng(seed)
    values = knocks.quiet(6000, rng)
    for at in range(200, 5800, 200):
        length = rng.integers(4, 40)
        values[at : at + length] += rng.normal(0, rng.uniform(0.02, 0.3), (length, 2))
    return knocks.framed(values)


@cache
def with_curve():
    return edge_ml.tune(knocks.door(), knocks.stream(count=10)[0])


def events_of(model, data):
    return edge_ml.evaluate(model, data)["events"]


@pytest.mark.slow
def test_the_counts_of_a_tuned_rule_are_those_of_its_file_and_only_the_rule_changes():
    data = pd.concat(
        [knocks.stream(count=10)[0].assign(recording="a"), room(0).assign(recording="b")], ignore_index=True
    )
    before = events_of(knocks.door(), data)
    windows = data[knocks.CHANNELS].to_numpy()[: 88 * 40].reshape(40, 88, 2)
    for rate in (None, before["false_per_hour"] / 2):
        tuned = reloaded(edge_ml.tune(knocks.door(), data, false_per_hour=rate))
        after = events_of(tuned, data)
        assert all(after[key] == tuned.facts["events"][key] for key in ("caught", "false", "false_per_hour"))
        assert after["f1"] > before["f1"] if rate is None else after["false_per_hour"] <= rate
        np.testing.assert_equal(tuned.run(windows), knocks.door().run(windows))
        assert tuned.events.trigger == knocks.door().events.trigger


@pytest.mark.slow
def test_background_alone_takes_its_misses_from_the_model(caplog):
    rate = events_of(with_curve(), room(0))["false_per_hour"] / 2
    tuned = reloaded(edge_ml.tune(with_curve(), room(0), false_per_hour=rate))
    facts = tuned.facts["events"]
    assert facts["false_per_hour"] == events_of(tuned, room(0))["false_per_hour"] <= rate
    assert facts["missed"] == events_of(tuned, knocks.stream(count=10)[0])["missed"]
    assert (facts["tuned_on"], facts["f1"]) == ("background", None)
    with pytest.raises(InputError, match="Give --false-per-hour"):
        edge_ml.tune(with_curve(), room(0))
    edge_ml.tune(with_curve(), knocks.stream(count=10)[0], false_per_hour=1)
    assert "too short to show 1 false events an hour" in caplog.text


@pytest.mark.slow
def test_a_stored_model_with_no_curve_is_only_made_stricter(caplog):
    old = replace(knocks.door(), facts={key: fact for key, fact in knocks.door().facts.items() if key != "events"})
    rate = events_of(old, room(0))["false_per_hour"]
    assert edge_ml.tune(old, room(0), false_per_hour=rate).events == old.events
    assert (
        events_of(reloaded(edge_ml.tune(old, room(0), false_per_hour=rate / 2)), room(0))["false_per_hour"] <= rate / 2
    )
    assert "holds no count of its misses" in caplog.text


@pytest.mark.slow
def test_made_up_rest_gives_no_rate_of_false_events():
    scores = events_of(knocks.door(), knocks.takes(seed=5, each=3))
    assert scores["made_up_rest"] and scores["false_per_hour"] is None and scores["hours"] is None
    with pytest.raises(InputError, match="needs recorded background"):
        edge_ml.tune(knocks.door(), knocks.takes(seed=5, each=3), false_per_hour=5)


@pytest.mark.slow
def test_short_takes_among_streams_are_warned_of():
    data = pd.concat([knocks.stream(count=3)[0].assign(recording="a"), knocks.takes(each=2)], ignore_index=True)
    assert any(
        note.startswith("6 of 9 takes count as missed") for note in edge_ml.evaluate(knocks.door(), data)["notes"]
    )


@pytest.mark.slow
def test_the_commands_tune_a_model_and_hold_it_to_a_requirement(command, tmp_path):
    knocks.door().save(tmp_path / "door.edgeml")
    knocks.stream(count=10)[0].to_csv(tmp_path / "door.csv", index=False)
    printed = command("tune", "door.edgeml", "door.csv", "-o", "tuned.edgeml").stdout
    assert "10 of 10 events caught" in printed and "chosen" in printed
    options = ["--against", "door.edgeml", "--require", "f1>=against.events.f1", "--require", "events.caught>10"]
    judged = command("evaluate", "tuned.edgeml", "door.csv", "--json", *options, expect=1)
    assert json.loads(judged.stdout)["against"]["events"]["expected"] == 10
    assert judged.stderr.count("Not met") == 1 and "Not met: events.caught>10. It is 10" in judged.stderr


@pytest.mark.parametrize("name", DETECTORS)
def test_a_stored_detector_alarms_exactly_above_its_new_limit_and_can_be_moved_back(name):
    model = edge_ml.load(FIXTURES / f"{name}.edgeml")
    alarm, counts = alarms.Alarm.of(model), model.check_counts
    before = model.graph.run(counts)
    limit = int(before["scores"][:, 0].max()) + 1
    mild = reloaded(alarms.with_limit(model, limit))
    outputs = mild.graph.run(counts)
    assert (outputs["scores"][:, 1] == limit + 1).all()
    assert ((outputs["prediction"][:, 0] == 0) == (outputs["scores"][:, 0] > limit)).all()
    assert (outputs["prediction"] == 0).any() == bool(alarm.is_outside)
    np.testing.assert_equal(alarms.with_limit(mild, alarm.limit).graph.run(counts), before)
    assert not model.learning or mild.learning.owner == model.learning.owner


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_a_detector_gets_the_wanted_share_of_false_alarms(share):
    tuned = reloaded(edge_ml.tune(fitted("mahalanobis anomaly"), motors(), false_alarms=share))
    scores = edge_ml.evaluate(tuned, motors())
    normal = scores["classes"][1]["examples"]
    assert share - 2 / normal <= scores["false_alarms"] <= share


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("v1/forest", {}, "no operating point"),
        ("v2/events", {"false_alarms": 0.1}, "only for a detector. This one takes --false-per-hour"),
        ("v2/events", {"false_per_hour": float("nan")}, "0 or more"),
        ("baseline-v2", {"false_alarms": 5}, "between 0 and 1"),
    ],
)
def test_a_wrong_option_is_refused_before_the_data_is_read(name, options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.tune(edge_ml.load(FIXTURES / f"{name}.edgeml"), "absent.csv", **options)


@pytest.mark.parametrize(
    ("text", "is_met"),
    [
        ("accuracy>=0.9", True),
        ("accuracy > 0.9", False),
        ("events.false<=2", False),
        ("false==3", True),
        ("classes.a b.recall<accuracy", True),
    ],
)
def test_a_requirement_is_met_or_not(text, is_met):
    assert (Requirement.parsed(text).failure(REPORT) is None) == is_met


@pytest.mark.parametrize(
    ("text", "message"),
    [("accuracy", "Quote it"), ("accuracy=>1", "Quote it"), ("acuracy>1", "They have accuracy"), ("auc>0", "is null")],
)
def test_a_requirement_that_cannot_be_judged_is_an_error(text, message):
    with pytest.raises(InputError, match=message):
        Requirement.parsed(text).failure(REPORT)


@pytest.mark.parametrize("chosen", [0, 3, 39])
def test_a_long_curve_is_printed_with_its_ends_and_the_chosen_point(chosen):
    kept = [point["at"] for point in thinned([{"at": at, "chosen": at == chosen} for at in range(40)])]
    assert len(kept) <= 9 and {0, chosen, 39} <= set(kept)


def test_a_trigger_is_shown_in_the_units_of_its_channels():
    channels = [{"name": "ax", "unit": "g", "step": 2**-10}, {"name": "t", "unit": "", "step": 1}]
    assert trigger_in_words([512, 2**16 - 1], channels).endswith("peak-to-peak of ax over 0.5 g")
