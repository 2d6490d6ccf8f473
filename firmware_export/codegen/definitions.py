"""This module gathers what each target's routines need: kernels, tables and subroutines."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from firmware_export.codegen import kernels, printer
from firmware_export.codegen.kernels import Kernel
from firmware_export.codegen.loops import RomTable, Routine, Subroutine
from firmware_export.codegen.merging import CDefinition, choice_of_target, merged
from firmware_export.codegen.target import Target
from firmware_export.codegen.unit import Unit

KERNELS = files("firmware_export.kernels")
INCLUDE = re.compile(r'^#include "(\w+)\.h"\n+', re.MULTILINE)
GUARDED = re.compile(r"#if ([^\n]+)\n(.*)#else\n#include_next \S+\n#endif\n", re.DOTALL)


@cache
def kernel_definitions(stem: str, folders: tuple[str, ...]) -> list[CDefinition]:
    """Returns a kernel as the first of the folders has it, with all that it needs or falls back to."""
    for at, folder in enumerate(folders):
        if (path := KERNELS / folder / f"{stem}.h").is_file():
            source = path.read_text(encoding="utf-8")
            needs, text = tuple(INCLUDE.findall(source)), INCLUDE.sub("", source)
            needed = [each for need in needs for each in kernel_definitions(need, folders)]
            if guarded := GUARDED.fullmatch(text):
                own = CDefinition(stem, guarded[2], needs, guard=guarded[1])
                return [*needed, own, *kernel_definitions(stem, folders[at + 1 :])]
            return [*needed, CDefinition(stem, text, needs)]
    raise LookupError(f"None of the folders {folders} holds the kernel {stem}.h.")


def kernels_for(target: Target, called: list[Kernel], tables: list[RomTable]) -> Iterator[CDefinition]:
    """Yields the macros that those tables need, and then the kernels."""
    reached = sum(table.values.size * np.dtype(table.dtype).itemsize for table in tables if table.for_kernel)
    if target.pointer_reach and reached > target.pointer_reach:
        reach = f"whose pointers reach only {target.pointer_reach // 1000} kB of flash"
        yield CDefinition("too large", f'#error "These weights are too large for {target.serves}, {reach}."\n')
    aligned = [kernels.ALIGNED] if any(table.aligned for table in tables) else []
    for kernel in (kernels.ROM, *aligned, *called):
        yield from kernel_definitions(kernel.stem, target.folders)


def definitions(units: Mapping[Target, Unit]) -> Iterator[str]:
    """Yields the C that must stand before the routines."""

    @cache
    def printed(item: RomTable | Subroutine) -> CDefinition:
        if isinstance(item, RomTable):
            return CDefinition(item.name, printer.table(item))
        callees = tuple(each.name for each in item.names if isinstance(each, Subroutine))
        return CDefinition(item.name, printer.subroutine(item), callees)

    kernels_of, tables_of, subroutines_of = {}, {}, {}
    for target, unit in units.items():
        callers: list[Subroutine | Routine] = [*unit.subroutines.values(), *unit.routines]
        used = dict.fromkeys(each for caller in callers for each in caller.names)
        tables = [table for table in unit.shared.tables.values() if table in used]
        kernels_of[target] = kernels_for(target, [each for each in used if isinstance(each, Kernel)], tables)
        tables_of[target] = map(printed, tables)
        subroutines_of[target] = map(printed, unit.subroutines.values())
    yield from (each.text for each in kernel_definitions("platform", ("plain",)))
    yield from filter(None, [choice_of_target(list(units))])
    for section in (kernels_of, tables_of, subroutines_of):
        yield from merged(section)


def routines(units: Mapping[Target, Unit]) -> Iterator[str]:
    """Yields the C of the routines."""
    printed = cache(printer.routine)
    return merged({target: [CDefinition(x.name, printed(x)) for x in unit.routines] for target, unit in units.items()})
