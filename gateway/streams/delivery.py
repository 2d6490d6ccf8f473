"""A delivery is what one message holds for one device."""

from collections.abc import Sequence
from itertools import groupby

import msgspec

from gateway.decoding import Samples


class Delivery(msgspec.Struct, array_like=True, gc=False):
    """Holds a message's rows for one device. If it is held back, the journal stores its fields in this order."""

    rows: list[Samples]
    fingerprint: bytes
    arrived: float
    label: str = ""
    """The recorder notes here the label at the time of arrival."""
    after_absence: bool = False
    """Says whether the listener has been away since the device's last message."""
    after_loss: bool = False
    """Says whether messages may have been dropped since then, because the listener was behind."""

    @property
    def size(self) -> int:
        return sum(len(row.values) for row in self.rows)


def by_device(decoded: Sequence[Samples]) -> list[list[Samples]]:
    """Parts a decoded message into the rows of each of its devices."""
    if len(decoded) == 1:
        return [[decoded[0]]]
    return [list(rows) for _, rows in groupby(decoded, lambda samples: samples.device)]
