"""Makes rows from partial samples: it joins channels that come one by one, and carries slow ones forward."""

import math
from array import array
from collections import Counter
from typing import Any

from edge_ml.model import Contract
from gateway.decoding.payloads import Samples
from gateway.decoding.settings import Decoding, by_channel

JOIN_SECONDS = 1.0
"""This is the default of `join` for a model with no rate. With a rate, it is half a period."""
JITTER_SECONDS = 0.05
"""The default of `join` is at least this, as a network may add this much delay."""


class Joiner:
    """Collects rounds. A round is one value of each joined channel, and makes one row.

    If any complete set made a row, one lost value would pair each later round with the next. So a round also ends where
    a channel repeats, and with the channel that is listed last. A round that begins after a pause may have any order.
    """

    def __init__(self, settings: Decoding, contract: Contract) -> None:
        names = contract.names
        carry = settings.carry
        carried = by_channel(carry, names) if isinstance(carry, dict) else dict.fromkeys(names, carry)
        usual = max(0.5 / contract.rate_hz, JITTER_SECONDS) if contract.rate_hz else JOIN_SECONDS
        self.limit = settings.join or usual
        self.limits = [carried.get(name, self.limit) for name in names]
        """Each channel's value may go into a row up to this age, in seconds."""
        listed = list(by_channel(settings.channels, names)) if len(settings.channels) == len(names) else names
        self.joined = [names.index(name) for name in listed if name not in carried]

    def row(
        self, held: list[Any], samples: Samples, arrived: float, away: bool, counts: Counter[str]
    ) -> Samples | None:
        """Returns the row that these samples complete, if any. `away` says that a pause may be the listener's own.

        `held` is a device's state, empty at first: values, their times, when a joined one last came, and whether the
        round began after a pause. The journal stores it in that order.
        """
        size = len(self.limits)
        now = arrived - samples.ago if samples.t is None else samples.t
        values, times, last, any_order = held or ([0.0] * size, [-math.inf] * size, -math.inf, False)
        last_sample = array("f", samples.values[-4 * size :])
        given = {at: value for at, value in enumerate(last_sample) if not math.isnan(value)}
        due = not self.joined
        if fresh := [at for at in self.joined if at in given]:
            waiting = [at for at in self.joined if times[at] > -math.inf]
            paused = abs(now - last) > self.limit
            begins_round = paused or not waiting or set(fresh) & set(waiting)
            if begins_round:
                self.end_round(times)
                if waiting:
                    counts["incomplete"] += 1
                any_order = paused and not away
                waiting = []
            complete = len(waiting) + len(fresh) == len(self.joined)
            due = complete if any_order else self.joined[-1] in given
            last = now
        for at, value in given.items():
            values[at] = value
            times[at] = now
        held[:] = values, times, last, any_order
        whole = all(abs(now - t) <= limit for t, limit in zip(times, self.limits, strict=True))
        if due:
            self.end_round(times)
        if not samples.partial:
            return samples
        if due and whole:
            return Samples(array("f", values).tobytes(), samples.t, device=samples.device, ago=samples.ago)
        if due:
            counts["incomplete"] += 1
        return None

    def drop_round(self, held: list[Any]) -> None:
        """Keeps the values that wait from joining those of a later round, where some between them may be lost."""
        if held:
            self.end_round(held[1])

    def end_round(self, times: list[float]) -> None:
        for at in self.joined:
            times[at] = -math.inf
