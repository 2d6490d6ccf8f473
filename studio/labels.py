"""Reads, writes and edits the table of labels, which is in a form that `train` reads."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from edge_ml.data.readers.label_tables import STUDIO_HEADER
from edge_ml.errors import InputError
from gateway.recorder.sheet import MAX_LABEL, cell

ENDLESS = sys.maxsize
"""A take with this end lasts as long as its file, even while that is being written."""


class Take(NamedTuple):
    file: str
    """This is the recording's path from the folder, with slashes."""
    first: int = 0
    end: int = ENDLESS
    """`first` and `end` bound the take's rows, as in a slice."""
    label: str = ""
    """A take with no label only says that these rows have none."""
    subject: str = ""
    excluded: bool = False


def typed(text: str | None) -> str:
    """Returns a label or a subject as the table and the model will have it: on one line, and never a formula."""
    return cell((text or "")[:MAX_LABEL])


def table_text(takes: Iterable[Take]) -> str:
    """An excluded take has its label under `excluded`, and `train` leaves its samples out."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(STUDIO_HEADER)
    for take in sorted(takes):
        name = take.file if take.file[0].isalnum() else f"./{take.file}"  # or a spreadsheet would run =a.csv
        rows = ("", "") if take.end == ENDLESS else (take.first, take.end - 1)
        used, excluded = ("", take.label) if take.excluded else (take.label, "")
        writer.writerow([name, *rows, typed(used), typed(take.subject), typed(excluded)])
    return text.getvalue()


def is_ours(text: str) -> bool:
    return text.partition("\n")[0].strip() == ",".join(STUDIO_HEADER)


def takes_in(text: str, path: Path) -> list[Take]:
    takes = []
    reader = csv.reader(io.StringIO(text))
    try:
        for name, first, last, label, subject, excluded in list(filter(any, reader))[1:]:
            rows = (int(first), int(last) + 1) if first or last else (0, ENDLESS)
            if not 0 <= rows[0] < rows[1] or not name.removeprefix("./"):
                raise ValueError(f"{name} has the rows {first} to {last}")
            takes.append(Take(name.removeprefix("./"), *rows, label or excluded, subject, bool(excluded and not label)))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} has a row that is not {','.join(STUDIO_HEADER)}: {error}. Mend it.") from None
    return takes


def marked(takes: Sequence[Take], new: Take, length: int) -> list[Take]:
    """Returns the takes with a new one, which is cut out of those that it overlaps. A file has one subject."""
    kept = [take for take in takes if take.file != new.file]
    pieces = [new]
    for take in takes:
        if take.file == new.file:
            end = min(take.end, length)
            pieces += [take._replace(end=min(end, new.first)), take._replace(first=max(take.first, new.end), end=end)]
    labelled = [piece._replace(subject=new.subject) for piece in pieces if piece.label and piece.first < piece.end]
    return kept + (labelled or [Take(new.file, subject=new.subject)])
