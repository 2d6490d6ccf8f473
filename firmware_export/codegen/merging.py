"""This module makes one C file of the C that was written for each of several targets.

What all targets have alike stands once, and what differs stands under `#if`, at file level. So after preprocessing,
a compiler sees just what was written for its target.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from firmware_export.codegen.target import Target


class CDefinition(NamedTuple):
    """A definition is the text of a kernel, a table or a function."""

    name: str
    text: str
    needs: tuple[str, ...] = ()
    """The definitions of these names must come before it."""
    guard: str = ""
    """If this condition fails, the target's next definition of the same name serves."""


Versions = dict[CDefinition, set[Target]]
"""These are the definitions of one name, each with the targets that have it."""


def choice_of_target(targets: Sequence[Target]) -> str:
    """Returns the lines that define the macro of the first target whose condition holds."""
    chosen = [target for target in targets if target.condition]
    if not chosen:
        return ""
    lines = ["/* Some code below is written for one kind of chip. The answers are the same on all. */"]
    for at, target in enumerate(chosen):
        lines += [f"#{'elif' if at else 'if'} {target.condition}", f"#define {target.macro} /* {target.serves} */"]
    if targets[-1].condition:
        lines += ["#else", f'#error "This C is only for {targets[-1].serves}. Export it again, without --chip."']
    return "\n".join([*lines, "#endif\n"])


def condition_for(users: Collection[Target], among: Sequence[Target], guard: str) -> str:
    """Returns a condition that tells the users from the other targets, and adds the guard. It may be empty."""
    if among[-1] in users and (not among[-1].condition or len(users) == len(among)):
        terms = [f"!defined({target.macro})" for target in among if target not in users]
    else:
        any_user = " || ".join(f"defined({target.macro})" for target in among if target in users)
        terms = [f"({any_user})" if guard and len(users) > 1 else any_user]
    return " && ".join([*terms, guard] if guard else terms)


def ladder(versions: Versions, targets: Sequence[Target]) -> dict[str, str]:
    """Returns each version's text under its `#if`, `#elif` or `#else`, or under "" if all targets have the same."""
    rungs: dict[str, str] = {}
    left = list(targets)
    for version in sorted(versions, key=lambda version: (not version.guard, targets[-1] in versions[version])):
        if condition := condition_for(versions[version], left, version.guard):
            rungs[f"#{'elif' if rungs else 'if'} {condition}\n"] = version.text
        else:
            rungs["#else\n" if rungs else ""] = version.text
        if not version.guard:
            left = [target for target in left if target not in versions[version]]
    return rungs


def merged(wanted: Mapping[Target, Iterable[CDefinition]]) -> Iterator[str]:
    """Yields the C of each name that any target wants, after all that it needs. Neighbours share their `#if`."""
    pending: defaultdict[str, Versions] = defaultdict(dict)
    for target, definitions in wanted.items():
        for definition in definitions:
            pending[definition.name].setdefault(definition, set()).add(target)

    def with_needs(names: Iterable[str]) -> Iterator[dict[str, str]]:
        for name in names:
            if versions := pending.pop(name, None):
                yield from with_needs(need for version in versions for need in version.needs)
                yield ladder(versions, list(wanted))

    for heads, alike in groupby(with_needs(list(pending)), key=list):
        ladders = list(alike)
        text = "".join(head + "\n".join(rungs[head] for rungs in ladders) for head in heads)
        yield f"{text}#endif\n" if heads[0] else text
