"""Options that are given more than once. Left alone, the parser would keep only the last value."""

from copy import copy
from typing import Any

from typer.core import TyperCommand

from edge_ml.errors import InputError

LISTS = (
    "channels",
    "faults",
    "features",
    "hidden",
    "input_mean",
    "input_std",
    "label",
    "labels",
    "missing_value",
    "normal",
    "states",
)
"""Options that take several values with commas. A repeat adds to them."""
NUMBERS = ("hidden", "input_mean", "input_std")
"""The lists in which a value may appear twice."""
SINGLE = {"record": ("label",)}
"""For each command, the options that are named like a list but take one value."""


def takes_one_value(parameter: Any) -> bool:
    return parameter.param_type_name == "option" and not parameter.multiple


class Command(TyperCommand):
    def all_values(self, context: Any, arguments: list[str]) -> dict[str, Any]:
        """For each option, every value that it was given."""
        lenient = copy(self)
        lenient.params = [copy(parameter) for parameter in self.params]
        for parameter in filter(takes_one_value, lenient.params):
            parameter.multiple = True
        return dict(lenient.make_parser(context).parse_args(list(arguments))[0])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.all_values(ctx, args)
        rest = super().parse_args(ctx, args)
        for parameter in filter(takes_one_value, self.params):
            name = str(parameter.name)
            values = given.get(name)
            if not isinstance(values, list) or len(values) < 2:
                continue
            if name in LISTS and name not in SINGLE.get(str(self.name), ()):
                ctx.params[name] = ",".join(values if name in NUMBERS else dict.fromkeys(values))
            elif len(set(values)) > 1:
                raise InputError(f"{parameter.opts[0]} takes one value, but is given as {values[0]} and {values[-1]}.")
        return rest
