"""The C of a few small models, kept as files so that every change to the generator shows in review.

After a deliberate change: EDGE_ML_UPDATE_GOLDEN=1 pytest tests/firmware_export/test_golden.py
"""

import hashlib
import os

import pytest

import edge_ml
from firmware_export.codegen.source import model_sources
from tests.support.environment import FIXTURES
from tests.support.int8_model import every_kind_of_layer

GOLDEN = {
    "linear-svm": "speed",
    "converted": "speed",
    "boosting-regression": "size",
    "mahalanobis-anomaly": "size",
    "network": "speed",
    "baseline-v2": "size",
    "sound-v2": "speed",
    "kernels": "speed",
    "events": "speed",
    "prototypes-v2": "speed",
    "taught": "size",
    "learned-normal": "speed",
}
AS_DIGEST = {"sound-v2", "kernels", "events", "prototypes-v2", "taught", "learned-normal"}
"""Their NAME.c would add 11,000 lines, so only its digest is kept. To see a change, export with both versions."""


@pytest.mark.parametrize("stem", GOLDEN)
def test_the_c_is_as_it_was_reviewed(stem):
    model = every_kind_of_layer() if stem == "network" else edge_ml.load(next(FIXTURES.rglob(f"{stem}.edgeml")))
    for name, text in model_sources(model, stem.replace("-", "_"), GOLDEN[stem]).items():
        path = FIXTURES / "golden" / name
        if stem in AS_DIGEST and path.suffix == ".c":
            path, text = path.with_suffix(".c.sha256"), hashlib.sha256(text.encode()).hexdigest() + "\n"
        if os.environ.get("EDGE_ML_UPDATE_GOLDEN"):
            path.write_text(text)
        assert text == path.read_text()
