"""Reads recordings, and cuts them into windows and folds."""

from edge_ml.data.loading import read_recordings
from edge_ml.data.options import Reading
from edge_ml.data.readers.sources import Source
from edge_ml.data.recordings import Recordings
from edge_ml.data.windows import Examples, cut, examples_for

__all__ = ["Examples", "Reading", "Recordings", "Source", "cut", "examples_for", "read_recordings"]
