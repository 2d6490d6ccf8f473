import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import edge_ml
from edge_ml.training.disputes import disputed_takes


def waves(path):
    """Writes twenty takes of 40 samples, of which the fourth has the wrong label."""
    rng, labels = np.random.default_rng(0), ["slow", "<fast>"] * 10
    takes = [np.sin(np.arange(40) * (0.3 if each == "slow" else 2)) + rng.normal(0, 0.05, 40) for each in labels]
    labels[3] = "slow"
    columns = {"recording": np.arange(20).repeat(40), "t": np.arange(800) / 100, "x": np.concatenate(takes)}
    pd.DataFrame(columns | {"label": np.repeat(labels, 40)}).to_csv(path, index=False)
    return edge_ml.train(path, model="forest", window=32)


def test_a_wrong_label_comes_first_with_its_place_and_typical_takes(tmp_path):
    first = disputed_takes(waves(tmp_path / "waves.csv"), tmp_path / "waves.csv")[0]
    assert first.take[:4] == (str(tmp_path / "waves.csv"), "3", (122, 161), (1.2, 1.59))
    assert (first.label, first.preferred) == ("slow", "<fast>")
    assert [int(take.recording) % 2 for take in (first.typical_of_label, first.typical_of_preferred)] == [0, 1]


def test_the_report_draws_a_dispute_beside_both_classes(command, tmp_path):
    waves(tmp_path / "waves.csv").save(tmp_path / "waves.edgeml")
    command("report", "waves.edgeml", "waves.csv", "-o", "r.html")
    section = BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser").find(id="disputes")
    assert "Labelled slow, but taken for <fast>" in section.h3.text
    assert "waves.csv, recording 3, lines 122 to 161" in section.div.text
    assert len(section.div.find_all("svg")) == 3


@pytest.mark.parametrize("options", [{"events": True, "model": "forest"}, {"model": "mlp", "window": 140}])
def test_ten_of_twelve_changed_labels_are_among_the_first_fifteen(options, shared_data):
    takes, rng = pd.read_csv(shared_data / "gesture_takes" / "train.csv.gz"), np.random.default_rng(0)
    labels = takes.groupby("recording")["label"].first()
    changed = rng.choice(labels.index, 12, replace=False)
    labels[changed] = [rng.choice(sorted(set(labels) - {label})) for label in labels[changed]]
    takes["label"] = takes["recording"].map(labels)
    disputes = disputed_takes(edge_ml.train(takes, **options), takes)
    assert sum(dispute.take.recording in changed for dispute in disputes[:15]) >= 10
