"""What cannot import the catalogue is held to it here."""

import re
from pathlib import Path
from typing import get_type_hints

from edge_ml.cli.train import train
from edge_ml.features.catalogue import DEFAULT_BANDS, DEFAULT_FEATURES, FEATURES


def help_of(option):
    return get_type_hints(train, include_extras=True)[option].__metadata__[0].help


def test_the_help_lists_every_feature_and_the_defaults():
    """The command cannot read the catalogue itself, as `--help` imports no NumPy."""
    assert f"of {', '.join(FEATURES)} and magnitude;" in help_of("features")
    assert help_of("features").endswith(f" {','.join(DEFAULT_FEATURES)}]")
    assert help_of("bands").endswith(f"[default: {DEFAULT_BANDS}]")


def test_the_docs_describe_every_feature():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    assert set(FEATURES) <= set(re.findall(r"`(\w+)`", page))
