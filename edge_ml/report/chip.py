"""Measures a model's cost on the chip, and what quantizing to counts does to the samples."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edge_ml.errors import InputError
from edge_ml.model import Channel, Model
from edge_ml.report.importance import answers, moved
from edge_ml.report.study import Study
from firmware_export.targets.chips import Chip

if TYPE_CHECKING:
    from firmware_export.verify.learning import LearningReport
    from firmware_export.verify.verification import Verification

COMPARED = 100
"""The C is compared with the reference on this many examples."""
NUDGED = 500
"""Random rounding is tried on this many examples."""


class ChipCost(NamedTuple):
    chip: str
    figures: "Verification | None" = None
    obstacle: str = ""
    """This says why there are no figures, and gives the way out."""

    @property
    def total(self) -> "Verification | LearningReport | None":
        """Returns the flash and RAM of all the functions that the model is for, including any that learn."""
        return self.figures and (self.figures.learning or self.figures)

    def front(self, model: Model) -> list[dict[str, Any]]:
        """Returns the points of the search's Pareto front. The chosen one is this model, with its measured cost.

        The others are `estimated`: their costs come from the search's sample, and perhaps from another chip.
        """
        points = []
        for point in model.facts.get("search", {}).get("front", []):
            if point["chosen"] and self.figures:
                measured = {key: getattr(self.total, key) for key in ("flash_bytes", "ram_bytes")}
                measured["instructions"] = self.figures.instructions
                points.append(point | measured | {"estimated": False})
            else:
                points.append(point | {"estimated": True})
        return points


def measure(study: Study, chip: Chip) -> ChipCost:
    try:
        from firmware_export.verify.verification import verify

        model = study.model
        streams = model.gives_events or model.facts.get("options", {}).get("stream")
        block = 1 if streams else None
        counts = study.examples.counts(model.contract)
        return ChipCost(chip.name, verify(model, chip, counts, most_compared=COMPARED, block=block))
    except ModuleNotFoundError:
        return ChipCost(chip.name, obstacle="Install edge-ml with its [firmware] extra, which has the emulator.")
    except InputError as error:
        return ChipCost(chip.name, obstacle=str(error))


class Resolution(NamedTuple):
    channel: Channel
    least: float
    greatest: float
    saturated: float
    """This share of the samples lies beyond what counts hold."""


def resolution(study: Study) -> list[Resolution]:
    """Returns each channel's range and saturation over all samples. The channels that saturate most come first."""
    contract = study.model.contract
    found = []
    for channel, values in zip(contract.channels, study.examples.recordings.values.T, strict=True):
        lo, hi = channel.offset + channel.step * (np.array(contract.limits) - channel.zero + np.array([-0.5, 0.5]))
        beyond = float(((values < lo) | (values >= hi)).mean())
        found.append(Resolution(channel, float(values.min()), float(values.max()), beyond))
    return sorted(found, key=lambda each: -each.saturated)


def nudged(study: Study) -> tuple[int, float]:
    """Rounds each sample up or down at random. Returns how many examples were tried, and how far answers moved."""
    model = study.model
    windows = study.windows[:NUDGED]
    steps = np.array([0 if channel.states else channel.step for channel in model.contract.channels])
    other = model.contract.quantize(windows + steps * np.random.default_rng(0).uniform(-0.5, 0.5, windows.shape))
    before, after = (answers(model, counts) for counts in (study.counts[:NUDGED], other))
    return len(windows), moved(model, before, after)
