"""Reads tables with a whole window in each row, as NanoEdge AI Studio and the UCR archive have them."""

from dataclasses import replace

import numpy as np

from edge_ml.data.options import LABELS, Reading
from edge_ml.data.readers.columns import NAMELESS, Column, NamedColumns, check_present, nameless, without
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed
from edge_ml.time.clocks import is_clock

MIN_SUGGESTED_COLUMNS = 16
"""A device with this many channels would hardly log them with neither names nor a time."""


def whole_numbers(column: Column) -> bool:
    return not np.nan_to_num(column.numbers % 1).any()


def starts_with_label(samples: list[Column], interleaved: int) -> bool:
    """Says whether the first column is plainly no sample: text, or whole numbers that repeat and stand out."""
    first, *rest = samples
    if not first.nameless or not rest:
        return False
    if not first.holds_numbers:
        return True
    is_left_over = interleaved > 1 and len(rest) % interleaved == 0
    repeats = 2 * len(first.distinct[1]) <= max(2, len(first.cells))
    return whole_numbers(first) and repeats and (is_left_over or not any(map(whole_numbers, rest[:2])))


def suggestion(channels: list[Column]) -> list[str]:
    """Suggests --rows-are-windows for a table with no time that looks like one window in each row."""
    if len(channels) < MIN_SUGGESTED_COLUMNS or not all(column.nameless for column in channels):
        return []
    return [
        f"Each of {len(channels):,} nameless columns is taken as a channel. If a row is a window of samples, pass "
        "--rows-are-windows, with --interleaved N if N channels take turns in it."
    ]


def channel_names(reading: Reading) -> list[str]:
    """Names the interleaved channels. The row has no names for them, so --channels may give them."""
    given = listed(reading.channels)
    if len(given) == reading.interleaved and not any(NAMELESS.fullmatch(folded(name)) for name in given):
        return given
    return nameless(reading.interleaved)


def row_lengths(samples: list[Column], interleaved: int) -> np.ndarray:
    """Returns the number of values in each row. Shorter windows are padded with empty cells or NaN."""
    filled = ~np.column_stack([column.vacant for column in samples])
    lengths = np.where(filled.any(axis=1), len(samples) - filled[:, ::-1].argmax(axis=1), 0)
    if (uneven := np.flatnonzero(lengths % interleaved)).size:
        first = samples[0]
        raise InputError(
            f"{first.source}, {first.counted} {first.lines[uneven[0]]}: {lengths[uneven[0]]:,} values are no whole "
            f"number of samples of {interleaved} channels. Check --interleaved, and name a label's column in --label."
        )
    return lengths


def unrolled(columns: NamedColumns, reading: Reading) -> tuple[NamedColumns, Reading, list[str]]:
    """Returns the columns with a row for each sample, the options for reading those, and notes."""
    labels = [folded(name) for name in listed(reading.label)]
    check_present(columns, [*listed(reading.subject), *reading.time_columns, *(set(labels) - set(LABELS))])
    kept = {key: column for key, column in columns.items() if key in reading.text_columns}
    clocks = [key for key in columns if is_clock(key) or key in reading.time_columns or columns[key].written_time]
    samples = list(without(columns, {*kept, *clocks}).values())
    notes = [f'"{columns[key].name}" is a clock, so it is no sample.' for key in clocks]

    # The channels take the names ch1, ch2, ..., so a label or a subject gives up its own.
    if len(labels) == 1 and labels[0] in kept and kept[labels[0]].nameless:
        kept["label"] = replace(kept.pop(labels[0]), name="label")
        reading = replace(reading, label="label")
    elif samples and not kept.keys() & {*labels, *LABELS} and starts_with_label(samples, reading.interleaved):
        notes.append(f'"{samples[0].name}", the first column, is the label.')
        kept["label"] = replace(samples.pop(0), name="label")
    if reading.subject:
        kept["subject"] = replace(kept.pop(folded(reading.subject)), name="subject")
    notes += [f'"{each.name}" is text, so it is no sample.' for each in samples if is_remark(each)]
    samples = [column for column in samples if not is_remark(column)]
    if not any(column.holds_numbers for column in samples):
        raise InputError(f"{next(iter(columns.values())).source} has no numbers to make windows of.")

    lengths = row_lengths(samples, reading.interleaved)
    rows = np.repeat(np.arange(len(lengths)), lengths // reading.interleaved)
    cells = np.column_stack([column.cells for column in samples])[np.arange(len(samples)) < lengths[:, None]]
    like = samples[0].of_rows(rows)
    long = {key: column.of_rows(rows) for key, column in kept.items()}
    long["recording"] = replace(like, name="recording", cells=rows + 1)
    for at, name in enumerate(channel_names(reading)):
        long[folded(name)] = replace(like, name=name, cells=cells[at :: reading.interleaved])
    notes.append("Each row is a recording.")
    if "label" not in long and not labels and samples[0].nameless:
        notes.append(f"If the first column is the label and no sample, pass --label {samples[0].name}.")
    channels = reading.channels or channel_names(reading)
    return long, replace(reading, channels=channels, time=None, subject=None), notes


def is_remark(column: Column) -> bool:
    return not column.number_count and not column.vacant.all()
