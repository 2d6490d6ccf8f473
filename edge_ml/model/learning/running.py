"""A running centre and spread (the mean absolute deviation) for each of some values, in fixed point."""

from dataclasses import dataclass
from typing import NamedTuple

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.ops.elementwise import Abs, Max, Min
from edge_ml.model.learning.flags import above, negated
from edge_ml.model.learning.memory import WORD, field
from edge_ml.model.learning.slots import Slot, weight_bits

FRACTION_BITS = 13
ONE = 2**FRACTION_BITS
WIDEST = 2**26
"""A spread of an eighth of a word's range."""
GLITCH_SPREADS = 8
"""An error counts as no more than so many spreads, so that one absurd reading does not blind a detector (Huber)."""
NARROWEST_SHARE = 8
"""A spread stays above the usual one divided by this. A value that stood still while it was learned may yet move."""


class Wide(NamedTuple):
    """Numbers that take two words each."""

    whole: Node
    fraction: Node

    @staticmethod
    def named(name: str, rows: int, columns: int) -> "Wide":
        return Wide(field(name, rows, columns), field(f"{name}_fractions", rows, columns))

    def value(self, slot: Slot | None) -> Node:
        """Of one slot, or of all."""
        whole, fraction = map(slot.row_of, self) if slot else self
        return build.add(build.mul(whole, ONE), fraction)

    def holding(self, value: Node) -> dict[Node, Node]:
        whole = build.clamp(build.shift(value, FRACTION_BITS), *WORD)
        return {self.whole: whole, self.fraction: build.clamp(build.sub(value, build.mul(whole, ONE)), *WORD)}


@dataclass(frozen=True, eq=False)
class Running:
    centre: Wide
    widening: Wide
    """The spread less the usual one, so that an empty memory starts from that."""
    usual_spread: Ints

    @staticmethod
    def named(name: str, slots: int, usual_spread: Ints) -> "Running":
        shape = slots, len(usual_spread)
        return Running(Wide.named(f"{name}_centres", *shape), Wide.named(f"{name}_spreads", *shape), usual_spread)

    def spread(self, slot: Slot | None = None) -> Node:
        narrowest = build.constant(-(-self.usual_spread // NARROWEST_SHARE))
        return build.clamp(Max()(build.add(self.widening.value(slot), self.usual_spread), narrowest), 1, WIDEST)

    def error(self, x: Node, slot: Slot | None = None) -> Node:
        return build.sub(build.mul(x, ONE), self.centre.value(slot))

    def after(self, x: Node, count: Node, slot: Slot | None = None, applies: Node | None = None) -> dict[Node, Node]:
        """Each field's next row, when x follows `count` others. Where the flag `applies` is 0, they do not move."""
        spread = self.spread(slot).named("spread")
        follows = above(count, 0)  # the first sets the centre, and tells nothing of the spread
        most = Max()(build.mul(spread, GLITCH_SPREADS), build.mul(negated(follows), WORD[1] * ONE))
        error = Max()(Min()(self.error(x, slot), most), build.mul(most, -1)).named("error")
        surprise = build.mul(build.sub(Abs()(error), spread), follows)
        if applies:
            error, surprise = build.mul(error, applies), build.mul(surprise, applies)
        bits = weight_bits(count)
        centre = build.add(self.centre.value(slot), build.shift(error, bits)).named("next_centre")
        widening = build.sub(build.add(spread, build.shift(surprise, bits)), self.usual_spread).named("next_spread")
        return self.centre.holding(centre) | self.widening.holding(widening)
