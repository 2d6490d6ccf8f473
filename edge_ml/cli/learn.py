"""Implements `edge-ml learn`."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import edge_ml
from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.cli.summaries import describe_model, headline
from edge_ml.errors import InputError
from edge_ml.files import check_writable

if TYPE_CHECKING:
    from edge_ml.data import Examples, Reading
    from edge_ml.model import Model

log = logging.getLogger(__name__)


def examples_with_labels(model: "Model", data: list[Path], reading: "Reading") -> "Examples":
    """Takes the labels from the column that had them in training, if the data has it and no option says otherwise."""
    from edge_ml.data import examples_for

    columns = model.facts.get("label_columns")
    if columns and not (reading.label or reading.label_from or reading.label_pattern):
        with suppress(InputError):
            return examples_for(model, data, reading=replace(reading, label=columns))
    return examples_for(model, data, reading=reading)


def labels_of(examples: "Examples", known: tuple[Any, ...]) -> list[Any]:
    """Returns each window's label, or None where it has none."""
    if not examples.recordings.answers.shape[1]:
        return [None] * len(examples)
    y, labels = examples.labels(known)
    return [labels[index] if index >= 0 else None for index in y]


@opt.reads
def learn(
    model: opt.ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL2", help="The .edgeml file to write.")],
    data: opt.OptionalData = None,
    taught_as: Annotated[
        str | None, Option("--as", metavar="LABEL", help="For a classifier: all the data is of this class.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Teach a new class though it lies within a known one.")] = False,
    forget: Annotated[
        str | None,
        Option(metavar="LABEL", help="First take back what was taught as this class. DATA is then optional."),
    ] = None,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Write the model that a device would have after learning from recordings. It takes an --adaptive model."""
    import numpy as np

    from edge_ml.data import Reading
    from edge_ml.data.takes import takes_of
    from edge_ml.model import Task
    from edge_ml.model.interface import CANNOT_LEARN
    from edge_ml.model.learning.teaching import taught, taught_takes
    from edge_ml.scoring.metrics import normal_labels

    check_writable(output, keeping=[model, *(data or ())])
    loaded = edge_ml.load(model)
    if loaded.graph.states:
        raise InputError(f"{model} {CANNOT_LEARN} Train its network again, and import that.")
    if not loaded.learning:
        raise InputError(f"{model} cannot learn. Train it again with --adaptive.")
    if forget is not None:
        loaded = loaded.forget(forget)
    if not data:
        if forget is None:
            raise InputError("Give DATA to learn from, or a class to --forget.")
        loaded.save(output)
        return show.as_json(describe_model(loaded)) if json else print(f"Wrote {output}: {headline(loaded)}.")
    detects = loaded.task is Task.ANOMALY
    if taught_as is not None:
        if detects:
            raise InputError("--as is only for a classifier. A detector learns what --normal names.")
        reading["label_from"] = "column"  # no label is needed, so none is sought in names
    examples = examples_with_labels(loaded, data, Reading(**reading))
    for note in examples.notes:
        log.warning(show.plain(note))
    if loaded.events:  # each take is an example, whatever its length
        takes = takes_of(examples.recordings)
        examples = replace(examples, window=1, starts=np.array([take.first for take in takes]))
    y = labels_of(examples, () if detects else loaded.labels) if taught_as is None else [taught_as] * len(examples)
    if not detects and set(y) == {None}:
        raise InputError("The recordings have no labels. Name their class with --as, or its column with --label.")
    if detects and normal is None and set(y) != {None}:
        normal_labels(loaded, examples, None)  # asks for --normal where the names of files leave it in doubt
    if loaded.events:
        learned = taught_takes(loaded, [examples.recordings.values[slice(*take)] for take in takes], y, normal, force)
    else:
        learned = taught(loaded, np.concatenate(list(examples.counts(loaded.contract))), y, normal, force=force)
    learned.save(output)
    if json:
        return show.as_json(describe_model(learned))
    new = learned.labels[len(loaded.labels) :]
    added = f", and the new {'classes' if len(new) > 1 else 'class'} {show.names(new)}" if new else ""
    about = learned.facts["learned"]
    taken = show.counted(about["slots"], "operating state" if detects else "prototype")
    print(f"Learned {taken} from {show.counted(about['windows'], 'window')}{added}.")
    if detects:
        print(f"A window is an anomaly from a score of {learned.facts['threshold']:.3g}.")
    print(f"Wrote {output}: {headline(learned)}.")
