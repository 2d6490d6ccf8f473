"""A unit holds the loop IR of one C file, as it is written for one target."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from firmware_export.codegen.byte_layers import ByteLayer
from firmware_export.codegen.loops import Block, Buffer, RomTable, Routine, Subroutine
from firmware_export.codegen.target import Target, Writers


@dataclass
class Shared:
    """The units of one file share their tables, and they do only once what would come out alike in each."""

    tables: dict[tuple[str, str, bytes], RomTable] = field(default_factory=dict)
    table_names: Counter[str] = field(default_factory=Counter)
    subroutines: dict[tuple[tuple[Buffer, ...], Block], Subroutine] = field(default_factory=dict)
    plans: dict[Hashable, Any] = field(default_factory=dict)
    stages: dict[Hashable, Any] = field(default_factory=dict)
    numbered: dict[tuple[Subroutine, int], Subroutine] = field(default_factory=dict)


@dataclass(eq=False)
class Unit:
    """A unit keeps the routines, and the subroutines that they call. Equal subroutines and tables are kept once."""

    writers: Writers
    layers: tuple[type[ByteLayer], ...]
    shared: Shared
    subroutines: dict[Subroutine, Subroutine] = field(default_factory=dict)
    """For each shared subroutine that this unit calls, it holds the copy whose name has a stage number."""
    routines: list[Routine] = field(default_factory=list)

    def table(self, owner: str, wanted: RomTable) -> RomTable:
        """Returns the table, or an equal one. It is named after its owner and after its role, which `wanted` names."""
        tables, names = self.shared.tables, self.shared.table_names
        if (key := (wanted.name, wanted.dtype, wanted.values.tobytes())) not in tables:
            name = f"{owner}_{wanted.name}"
            names[name] += 1
            unique = name if names[name] == 1 else f"{name}_{names[name]}"
            tables[key] = replace(wanted, name=unique, values=wanted.values.ravel())
        return tables[key]

    def subroutine(self, name: str, title: str, parameters: tuple[Buffer, ...], body: Block) -> Subroutine:
        """Returns a subroutine that has no number yet, or an equal one."""
        return self.shared.subroutines.setdefault((parameters, body), Subroutine(name, title, parameters, body))

    def numbered(self, subroutine: Subroutine) -> Subroutine:
        """Makes a subroutine one of this unit's, and returns it with its number before its name."""
        if subroutine not in self.subroutines:
            number = len(self.subroutines) + 1
            renamed = replace(subroutine, name=f"stage{number}_{subroutine.name}")
            self.subroutines[subroutine] = self.shared.numbered.setdefault((subroutine, number), renamed)
        return self.subroutines[subroutine]


def units_for(targets: Sequence[Target], speed: bool, fastest: bool = False) -> dict[Target, Unit]:
    """Returns an empty unit for each target. Targets that differ only in their kernels get the same one."""
    shared = Shared()
    distinct: dict[Hashable, Unit] = {}
    units = {}
    for target in targets:
        writers = {**target.writers, **target.for_speed} if speed else target.writers
        layers = target.fastest_layers if fastest else target.layers
        choices = frozenset(writers.items()), layers
        units[target] = distinct.setdefault(choices, Unit(writers, layers, shared))
    return units
