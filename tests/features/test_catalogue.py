"""What cannot import the catalogue is held to it here."""

import re
from pathlib import Path

from edge_ml.cli.options import DECLARED
from edge_ml.features.catalogue import DEFAULT_FEATURES, FEATURES
from edge_ml.features.kernels import DRAWN, USUALLY_KEPT


def test_the_help_lists_every_feature_and_the_defaults():
    """The command cannot read the catalogue itself, as `--help` imports no NumPy."""
    features, keep = DECLARED["features"].metadata, DECLARED["keep"].metadata
    assert f"of {', '.join(FEATURES)} and magnitude;" in features["help"]
    assert features["help"].endswith(f" {','.join(DEFAULT_FEATURES)}]")
    assert keep["help"].endswith(f"{DRAWN:,} features stay. [default: {USUALLY_KEPT}]")
    assert keep["allowed"].test(DRAWN) and not keep["allowed"].test(DRAWN + 1)


def test_the_docs_describe_every_feature():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    assert set(FEATURES) <= set(re.findall(r"`(\w+)`", page))
