"""Decides which labels mean normal to a detector. Every other label is an anomaly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edge_ml.errors import InputError
from edge_ml.model.names import Label, identity, listed

Normal = Label | Sequence[Label] | None
"""Users give the normal labels as one label, a sequence, or a text with commas between them."""

PLAINLY_NORMAL = ("normal", "ok", "good", "healthy", "nominal", "0", "false", "no")


def spelled_out(normal: Normal, labels: Sequence[Label] = ()) -> list[str]:
    """Returns the names in `normal`. A text is split at its commas, unless it is one of the labels as it stands."""
    if normal is None:
        return []
    texts = [str(label) for label in np.ravel(np.array(normal, object))]
    return [name for text in texts for name in ([text] if among(labels, [text]) else listed(text))]


def among(labels: Sequence[Label], names: Sequence[str]) -> list[Label]:
    """Returns the labels that have one of these names."""
    keys = set(map(identity, names))
    return [label for label in labels if identity(label) in keys]


def trained_normal(facts: Mapping[str, Any]) -> list[str]:
    stored = facts.get("normal", [])
    return [stored] if isinstance(stored, str) else list(stored)


def ask_for_normal(labels: Sequence[Label]) -> InputError:
    return InputError(
        f"Say with --normal which labels mean normal: {', '.join(map(str, labels))}. "
        "Give several with commas; all others are anomalies."
    )


def check_named(normal: Normal, labels: Sequence[Label]) -> None:
    """Refuses a name that is no label, since a typing mistake would turn a normal label into an anomaly."""
    for name in spelled_out(normal, labels):
        if not among(labels, [name]):
            raise InputError(f'--normal names "{name}", which is none of {", ".join(dict.fromkeys(map(str, labels)))}.')


def normal_for_training(labels: Sequence[Label], normal: Normal) -> list[Label]:
    """Returns the normal labels: those that the user names, or else the only label, or the one plainly normal."""
    if normal is not None:
        check_named(normal, labels)
        return among(labels, spelled_out(normal, labels))
    plain = list(labels) if len(labels) <= 1 else among(labels, PLAINLY_NORMAL)
    if len(plain) != 1 and labels:
        raise ask_for_normal(labels)
    return plain


def normal_for_scoring(labels: Sequence[Label], normal: Normal, facts: Mapping[str, Any], typed: bool) -> list[Label]:
    """Returns the normal labels: those that the user names, or else those of training and any new plainly normal one.

    No label is normal if training knew them all as anomalies. The same holds for one new label that was `typed` into
    a column, if training knew another as normal.
    """
    trained = trained_normal(facts)
    knows_its_labels = "anomalies" in facts  # older files hold only the normal label, or "normal"
    if normal is not None:
        named = among(labels, spelled_out(normal, labels))
        if named or (trained and knows_its_labels):  # else the name may be that of other data than this
            check_named(normal, [*labels, *trained])
        return named
    found = among(labels, trained)
    new = [label for label in labels if not among([label], [*trained, *facts.get("anomalies", ())])]
    if knows_its_labels or (not found and among(trained, PLAINLY_NORMAL)):
        found += among(new, PLAINLY_NORMAL)
    if not found and new and not (typed and trained and len(new) == 1):
        raise ask_for_normal(labels)
    return found
