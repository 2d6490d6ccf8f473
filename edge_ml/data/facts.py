"""A model remembers how its recordings were read."""

from edge_ml.data import Reading, Recordings
from edge_ml.data.options import LABELS
from edge_ml.model.metadata import Facts
from edge_ml.model.names import folded


def reading_facts(recordings: Recordings, reading: Reading) -> Facts:
    """Returns what a model remembers of how its recordings were read, so that later commands read theirs alike."""
    columns = list(recordings.answers.columns)
    found_unasked = all(folded(name) in LABELS for name in columns)
    facts = Facts(label_columns=None if found_unasked else columns, missing_codes=reading.missing_codes)
    if reading.label_pattern:
        facts["label_pattern"] = reading.label_pattern
    if reading.to_keep:
        facts["schema"] = reading.to_keep
    if reading.rate and recordings.slowest_rate:
        facts["least_rate"] = min(recordings.slowest_rate, reading.rate)
    return facts
