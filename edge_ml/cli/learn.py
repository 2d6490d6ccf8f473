"""edge-ml learn."""

import logging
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
    from edge_ml.data import Examples

log = logging.getLogger(__name__)


def lessons_in(model: "edge_ml.Model", examples: "Examples", normal: str | None) -> tuple["Examples", list[Any] | None]:
    """A detector's normal windows; or a classifier's labelled ones, with their labels."""
    from edge_ml.model import Task
    from edge_ml.training.metrics import truth_of

    if model.task is Task.ANOMALY:
        is_normal = truth_of(model, examples, normal).y == model.labels.index("normal")
        if not is_normal.any():
            raise InputError(f"{examples.recordings.source} has no normal window. Name its label with --normal.")
        if not is_normal.all():
            log.warning("Left out %s windows that are not normal.", f"{(~is_normal).sum():,}")
        return examples[is_normal], None
    unlabelled = InputError(
        f"{examples.recordings.source} has no labels. Name its class with --as, or its column of labels with --label."
    )
    if not examples.recordings.answers.shape[1]:
        raise unlabelled
    y, labels = examples.labels(model.labels)
    if not (y >= 0).any():
        raise unlabelled
    return examples[y >= 0], [labels[index] for index in y[y >= 0]]


@opt.reads
def learn(
    model: opt.ModelPath,
    data: opt.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL2", help="The .edgeml file to write.")],
    taught_as: Annotated[
        str | None, Option("--as", metavar="LABEL", help="For a classifier: all the data is of this class.")
    ] = None,
    normal: opt.Normal = None,
    json: opt.Json = False,
    *,
    reading: opt.Reading,
) -> None:
    """Write the model that a device would have after learning from recordings. It takes an --adaptive model."""
    import numpy as np

    from edge_ml.data import Reading, examples_for
    from edge_ml.model import Task
    from edge_ml.model.learning.teaching import taught

    check_writable(output, keeping=[model, *data])
    loaded = edge_ml.load(model)
    if not loaded.learning:
        raise InputError(f"{model} cannot learn. Train it again with --adaptive.")
    if (normal if loaded.task is Task.CLASSIFY else taught_as) is not None:
        raise InputError("--as is only for a classifier, and --normal only for a detector.")
    if taught_as is not None:
        reading["label_from"] = "column"  # no label is needed, so none is sought in names
    examples = examples_for(loaded, data, reading=Reading(**reading))
    for note in examples.notes:
        log.warning(show.plain(note))
    y: Any = taught_as
    if taught_as is None:
        examples, y = lessons_in(loaded, examples, normal)
    learned = taught(loaded, np.concatenate(list(examples.counts(loaded.contract))), y)
    learned.save(output)
    if json:
        return show.as_json(describe_model(learned))
    new = learned.labels[len(loaded.labels) :]
    added = f", and the new {'classes' if len(new) > 1 else 'class'} {show.names(new)}" if new else ""
    print(f"Learned {show.counted(learned.facts['learned']['windows'], 'window')}{added}.")
    print(f"Wrote {output}: {headline(learned)}.")
