"""A network that was trained elsewhere, run as it is. The same-answer promise does not cover it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import Session
from edge_ml.ir import Floats, Outputs
from edge_ml.model import Label
from edge_ml.model.names import identity

LAYOUTS = ("channels-last", "channels-first")
BATCH = 256


@dataclass(frozen=True)
class Foreign:
    source: object
    session: Session
    window: int
    shape: tuple[int, ...]
    """Of one example, as the network takes it."""
    channels_first: bool

    @classmethod
    def fitted(
        cls, source: object, session: Session, channels: int, window: int | None, layout: str | None
    ) -> "Foreign":
        """Works out from the input's shape how windows of so many channels go into it."""
        lengths = session.shape[1:]
        free = window and lengths.count(None) == 1 and window * channels // math.prod(filter(None, lengths))
        shape = tuple(length or free or 0 for length in lengths)
        samples, wide = math.prod(shape) // channels, [length for length in shape if length > 1]
        fits = len(wide) < 2 or sorted(wide) == sorted([samples, channels])
        if (
            not shape
            or not samples
            or samples * channels != math.prod(shape)
            or not fits
            or window not in (None, samples)
        ):
            given = f"{window} samples of {channels} channels" if window else f"{channels} channels"
            raise InputError(
                f"{source} takes a shape of {session.shape}, which does not fit {given}. Check --channels and --window."
            )
        if layout not in (None, *LAYOUTS):
            raise InputError(f"--layout is {' or '.join(LAYOUTS)}, not {layout}.")
        if not layout and min(samples, channels) > 1 and len(set(wide)) == 1:
            raise InputError(
                f"The shape of {source} does not tell the order of its input. Pass --layout {' or '.join(LAYOUTS)}."
            )
        return cls(source, session, samples, shape, layout == LAYOUTS[1] if layout else wide[:1] == [channels])

    def arranged(self, windows: NDArray[Any]) -> NDArray[Any]:
        return (windows.transpose(0, 2, 1) if self.channels_first else windows).reshape(-1, *self.shape)

    def outputs(self, windows: NDArray[Any]) -> list[NDArray[Any]]:
        """Each output, with a row for each window. A network with a fixed batch is fed full ones."""
        examples, fixed, parts = self.arranged(windows), self.session.shape[0], []
        for at in range(0, len(examples), fixed or BATCH):
            batch = examples[at : at + (fixed or BATCH)]
            full = np.resize(batch, (fixed or len(batch), *self.shape))
            results = [
                [list(row.values()) for row in r] if isinstance(r, list) else r for r in self.session.run(full).values()
            ]
            parts.append([np.reshape(result, (len(full), -1))[: len(batch)] for result in results])
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def scores(self, windows: NDArray[Any]) -> Floats:
        return np.asarray(next(output for output in self.outputs(windows) if output.dtype.kind == "f"), np.float64)

    def classify(self, windows: NDArray[Any], labels: Sequence[Label], squashed: bool) -> Outputs:
        """From an output that names the class if there is one, else from the scores.

        With `squashed`, a single score is the second class's probability; otherwise it is its logit.
        """
        outputs = self.outputs(windows)
        named = next((out[:, 0] for out in outputs if out.dtype.kind != "f" and out.shape[1] == 1), None)
        scores = next((out.astype(np.float64) for out in outputs if out.shape[1] > 1 or out.dtype.kind == "f"), None)
        if scores is not None and scores.shape[1] == 1:
            scores = np.hstack([1 - scores if squashed else 0 * scores, scores])
        if scores is not None and scores.shape[1] != len(labels):
            if named is None:
                raise InputError(f"{self.source} scores {scores.shape[1]} classes, but --labels names {len(labels)}.")
            scores = None
        results = {}
        if scores is not None:
            are_shares = (scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) < 0.05)
            softmax = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
            percent = np.rint(100 * np.nan_to_num(np.where(are_shares, scores.max(axis=1), softmax))).clip(0, 100)
            results = {"prediction": scores.argmax(axis=1), "confidence": percent}
        if named is not None:
            index = {str(at): at for at in range(len(labels))} | {
                identity(label): at for at, label in enumerate(labels)
            }
            if unknown := [name for name in named if identity(name) not in index]:
                raise InputError(f'{self.source} answers "{unknown[0]}", which --labels does not name.')
            results["prediction"] = np.array([index[identity(name)] for name in named])
        return {name: values.astype(np.int64)[:, None] for name, values in results.items()}

    def squashes(self, channels: int) -> bool:
        """Whether the scores stay between 0 and 1 however loud the input is, as they do after a sigmoid."""
        noise = (
            np.random.default_rng(0).normal(size=(24, self.window, channels))
            * 10.0 ** np.arange(-2, 4, 0.25)[:, None, None]
        )
        return all(((out >= 0) & (out <= 1)).all() for out in self.outputs(noise) if out.dtype.kind == "f")
