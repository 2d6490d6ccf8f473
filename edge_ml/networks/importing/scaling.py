"""A network takes its input scaled as it was in training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Recordings
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.names import listed
from edge_ml.networks.importing.options import ImportOptions, Numbers


@dataclass(frozen=True)
class Scaling:
    """The network takes (value - mean) / std."""

    mean: Floats
    std: Floats

    @classmethod
    def standard(cls, recordings: Recordings) -> "Scaling":
        std = recordings.values.std(axis=0, dtype=np.float64)
        return cls(recordings.values.mean(axis=0, dtype=np.float64), np.where(std > 0, std, 1))

    @classmethod
    def asked(cls, recordings: Recordings, options: ImportOptions) -> "Scaling":
        if not options.standardize:
            return cls.stated(len(recordings.channels), options)
        if options.input_mean is not None or options.input_std is not None:
            raise InputError("Give --standardize, or else --input-mean and --input-std.")
        return cls.standard(recordings)

    @staticmethod
    def count(options: ImportOptions) -> int:
        """Returns for how many channels the options give a mean or a std, or 0 if they are for any number."""
        stated = options.input_mean, options.input_std
        counts = [np.size(listed(given) if isinstance(given, str) else np.asarray(given)) for given in stated]
        return max(counts) if max(counts) > 1 else 0

    @classmethod
    def stated(cls, channels: int, options: ImportOptions) -> "Scaling":
        mean, std = options.input_mean, options.input_std
        means = for_each_channel(0 if mean is None else mean, channels, "--input-mean")
        stds = for_each_channel(1 if std is None else std, channels, "--input-std")
        if stds.min() <= 0:
            raise InputError("--input-std is above 0.")
        return cls(means, stds)

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((values - self.mean) / self.std, np.float32)


def for_each_channel(given: Numbers, channels: int, option: str) -> Floats:
    try:
        numbers = np.asarray(listed(given) if isinstance(given, str) else given, np.float64)
        return np.broadcast_to(np.asarray_chkfinite(numbers), channels)
    except ValueError:
        raise InputError(f"{option} is one number, or one for each of the {channels} channels; not {given}.") from None
