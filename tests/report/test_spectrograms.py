import re

import numpy as np
import pytest

import edge_ml
from edge_ml.report import chip, importance, render
from edge_ml.report.plots import SIDE
from edge_ml.report.study import Study
from tests.support.sounds import RATE, chirps


@pytest.fixture(scope="module", params=["mel", "mfcc"])
def study(request):
    X, y = chirps(10, seed=0)
    model = edge_ml.train(X, y, rate=RATE, model="ridge", features=request.param)
    return Study(model, edge_ml.data.examples_for(model, X, y))


def test_a_tone_is_darkest_at_its_pitch_and_its_time(study):
    seconds = np.arange(2048) / RATE
    tone = 8000 * np.sin(2 * np.pi * 1000 * seconds) * ((seconds > 0.1) & (seconds < 0.2))
    plot = study.hearing.spectrogram(study.model.contract.quantize(tone[:, None]))
    cells = np.array(re.findall(r"M(\d+) (\d+)H(\d+)V(\d+)", plot.marks[0].path), int) / SIDE
    left, bottom, right, top = cells.T
    assert [left.min() * plot.x.hi, right.max() * plot.x.hi] == pytest.approx([0.1, 0.2], abs=0.016)  # a stride
    tick = {text: at / 100 for at, text in plot.y.ticks}["1,000"]
    assert 1 - bottom.max() < tick < 1 - top.min()
    assert len(cells) <= 2  # neighbouring bands overlap


def test_the_page_has_a_spectrogram_for_each_class_and_ranks_the_frames_columns(study):
    markup = render(study, "model.edgeml", chip.ChipCost("cortex-m0"), str)
    assert markup.count('<figure class="spectrogram"') == 2
    names = {effect.name for effect in importance.of_channels(study)}
    if study.model.facts["options"]["features"].startswith("mfcc"):
        assert names == {f"c{number}" for number in range(13)}
    else:
        assert len(names) == 20
        assert "band1, 62 to 188 Hz" in names
