"""Defines the model that users train, save, load and call."""

import base64
import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Engine, Floats, Outputs
from edge_ml.model import file_format, upgrade
from edge_ml.model.contract import as_numbers
from edge_ml.model.definition import Definition
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.hosting import alarms_of, examples_in, fastest, windows_in
from edge_ml.model.interface import CANNOT_LEARN
from edge_ml.model.names import Label
from edge_ml.model.normal import Normal
from edge_ml.model.tasks import Task


class Model(Definition):
    """Turns raw samples into answers, with the same integers as on a chip."""

    def quantize(self, X: ArrayLike) -> NDArray[Any]:
        """Turns real values into counts of the same shape. A DataFrame's columns are matched by name."""
        if isinstance(X, np.ndarray) and self.contract.holds_counts(X):
            return X
        return self.contract.quantize(self.contract.values_of(X))

    def _is_recording(self, X: ArrayLike) -> bool:
        """Says whether X is a DataFrame of samples or readings, which must be cut into windows first."""
        return hasattr(X, "columns") and self.contract.window > 1

    def _examples(self, X: ArrayLike) -> NDArray[Any]:
        """Checks X's shape, and returns it as an array of real values, or of an int8 network's own input tensors."""
        contract = self.contract
        if self._is_recording(X):
            return windows_in(self, X)[0]
        if contract.bits == 8 and isinstance(X, np.ndarray):
            X = contract.as_windows(X)
        is_tensor = isinstance(X, np.ndarray) and contract.holds_counts(X)
        examples = np.asarray(X) if is_tensor else as_numbers(contract.values_of(X))
        window, channels = self.graph.input.shape
        if examples.shape[-1:] != (channels,):
            raise InputError(f"The model takes {channels} channels, but X has the shape {examples.shape}.")
        if examples.shape[1:] != (window, channels) and not (window == 1 and examples.ndim == 2):
            shape = f"{window} samples × {channels} channels" if window > 1 else f"{channels} channels"
            raise InputError(f"The model takes examples × {shape}, but X has the shape {examples.shape}.")
        return examples

    @cached_property
    def engine(self) -> Engine:
        """Returns the engine that runs the graph on counts, in the fastest exact way that works on this host."""
        return fastest(self.graph)

    def run(self, X: ArrayLike) -> Outputs:
        """Returns every output integer, for X of examples × channels or examples × window × channels.

        A model with a window also takes a DataFrame of recordings, and answers for each of their windows.

        A model with state takes an array as the consecutive windows of one stream, from its start. In a DataFrame, its
        state starts anew with each recording and after each gap. No state lasts from one call of `run` to the next.
        """
        if self.graph.states and hasattr(X, "columns"):
            return examples_in(self, X).outputs(self)
        examples = self._examples(X)
        stream = self.layout.new_stream(len(examples))
        if self.contract.holds_counts(examples):
            return self.engine(examples, **stream)
        return self.outputs_of(self.engine, examples, **stream)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Returns each example's label as the user wrote it, its targets' values, or a 0 or 1 for each label."""
        return self.answers(self.run(X))

    def scores(self, X: ArrayLike) -> Floats:
        """Returns a real score for each example and each label."""
        return self.real(self.run(X))

    def confidence(self, X: ArrayLike) -> Floats:
        """Returns how sure a classifier is of each prediction, from 0 to 1."""
        if self.task is not Task.CLASSIFY:
            raise InputError(f"Only a classifier has a confidence; this model's task is {self.task}. Use scores().")
        return self.run(X)["confidence"][:, 0] / 100

    def out_of_range(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Says for each example whether it lies so far outside the training data that its answer cannot be trusted."""
        return self.run(X)[OUT_OF_RANGE][:, 0].astype(bool)

    def levels(self, X: ArrayLike) -> list[dict[str, str]]:
        """Returns a detector's `level` and `why` after each example. X is one machine's history, in order of time."""
        outputs = self.run(X)
        return self.alarm.reports(self.contract, alarms_of(self, outputs, np.zeros(len(outputs["scores"]), np.int64)))

    def learn(self, X: ArrayLike, y: ArrayLike | None = None, *, normal: Normal = None, force: bool = False) -> "Model":
        """Returns a new model that answers as a device does, once its empty memory has learned these examples in turn.

        A classifier is taught each example as its label in `y`, which may be new. A detector learns them all as normal
        or, with `y`, only those with a normal label, which `normal` may name. A DataFrame's column "label" stands for
        `y`. A model of events is taught takes, which may have any lengths, or the recordings of a DataFrame.
        Without `force`, a new class that lies within a known one is refused.
        """
        from edge_ml.model.learning.teaching import labels_in, takes_in, taught, taught_takes

        if self.graph.states:
            raise InputError(f"This model {CANNOT_LEARN} Train its network again, and import that.")
        if self.events:
            return taught_takes(self, *takes_in(self.contract, X, y), normal, force)
        if self._is_recording(X):
            examples, y = windows_in(self, X, y)
        else:
            examples, y = self._examples(X), labels_in(X) if y is None else y
        counts = examples if self.contract.holds_counts(examples) else self.contract.quantize(examples)
        return taught(self, counts, y, normal, force=force)

    def forget(self, label: Label) -> "Model":
        """Returns a classifier without all that `learn` has taught it as this label. Its other lessons stay."""
        from edge_ml.model.learning.forgetting import without_label

        if "lessons" not in self.facts:
            raise InputError("This model holds no lesson to take back. Use the file that it was learned from.")
        try:
            trained = from_bytes(base64.b64decode(self.facts["lessons"]["trained"]), "The model before its lessons")
            return without_label(self, trained, label)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise InputError(f"This model's record of its lessons is damaged: {error}.") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as draft:
            draft.write_bytes(self.content)


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a model, proves its ranges again and replays its check vectors."""
    try:
        with Path(path).open("rb") as file:
            return from_bytes(file.read(file_format.MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def from_bytes(content: bytes, source: str) -> Model:
    try:
        version, document = file_format.unpack(content, source)
        if version < upgrade.SINCE_VERSION:
            model = Model.of(*upgrade.upgraded(document, hashlib.sha256(content).hexdigest()))
        else:
            model = Model.from_document(document)
        model.keep_file(content, document)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        if isinstance(error, InputError) and str(error).startswith(source):
            raise
        raise InputError(f"{source} is damaged: {str(error).rstrip('.')}. Copy it again, or train anew.") from None
    return model
