"""This module prints the loop IR as C. Every operation inside another stands in parentheses, as MISRA asks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from firmware_export.codegen import loops as ir
from firmware_export.codegen.syntax import comment, literal, literals

INDENT = "    "


def c_type(dtype: str) -> str:
    return dtype if dtype == "int" else f"{dtype}_t"


def as_sum(at: ir.Index) -> ir.Expression:
    """Returns an index as plain arithmetic, with what is added before what is subtracted."""
    parts = [(term if abs(stride) == 1 else term * abs(stride), stride > 0) for term, stride in at.terms]
    if at.offset:
        parts.append((ir.Number(abs(at.offset)), at.offset > 0))
    parts.sort(key=lambda part: not part[1])
    first, is_added = parts.pop(0) if parts else (ir.Number(0), True)
    total = first if is_added else ir.Negated(first)
    for part, is_added in parts:
        total = ir.Binary("+" if is_added else "-", total, part)
    return total


def operand(value: ir.Expression, chained: str = "") -> str:
    """Returns an operand's text, in parentheses if it needs them. The operator `chained` needs none here."""
    value = as_sum(value) if isinstance(value, ir.Index) else value
    needs_parentheses = isinstance(value, ir.Select) or (isinstance(value, ir.Binary) and value.operator != chained)
    return f"({text(value)})" if needs_parentheses else text(value)


def text(value: ir.Expression) -> str:
    match value:
        case ir.Number(number):
            return literal(number)
        case ir.Variable(name):
            return name
        case ir.Index():
            return text(as_sum(value))
        case ir.Binary(operator, left, right):
            return f"{operand(left, '+' if operator == '+' else '')} {operator} {operand(right)}"
        case ir.Negated(inner):
            return f"-{operand(inner)}"
        case ir.Cast(dtype, inner):
            return f"({c_type(dtype)}){operand(inner)}"
        case ir.Select(condition, if_true, if_false):
            return f"{operand(condition)} ? {operand(if_true)} : {operand(if_false)}"
        case ir.Invocation(callee, arguments):
            return f"{callee.name}({', '.join(map(text, arguments))})"
        case ir.Load(ir.RomTable(name), at):
            return f"EML_READ({name}, {text(at)})"
        case ir.Load(memory, at):
            element, table = f"{memory.name}[{text(at)}]", ir.table_of(memory)
            return f"EML_READ_IN({table.name}, {element})" if table else element
        case ir.AddressOf(memory, at):
            return memory.name if at == ir.Index() else f"&{memory.name}[{text(at)}]"
        case ir.Member(parameter, name, is_array):
            return f"{parameter}->{name}" if is_array else f"&{parameter}->{name}"
    raise TypeError(value)


def pointer(memory: ir.Buffer | ir.Cursor, fixed: bool = False) -> str:
    target = c_type(memory.dtype) if memory.writable else f"const {c_type(memory.dtype)}"
    return f"{target} *const {memory.name}" if fixed else f"{target} *{memory.name}"


def simple(statement: ir.Statement) -> str:
    """Returns the text of a statement that takes one line."""
    match statement:
        case ir.Let(ir.Cursor() as cursor, value, changes):
            return f"{pointer(cursor, fixed=not changes)} = {text(value)};"
        case ir.Let(variable, value, changes):
            declaration = f"{c_type(variable.dtype)} {variable.name} = {text(value)};"
            return declaration if changes else f"const {declaration}"
        case ir.Declare(buffer, size):
            return f"{c_type(buffer.dtype)} {buffer.name}[{size}];"
        case ir.Assign(target, value, operator):
            return f"{target.name} {operator} {text(value)};"
        case ir.Store(memory, at, value, operator, one_by_one):
            array = f"EML_ONE_BY_ONE({c_type(memory.dtype)}, {memory.name})" if one_by_one else memory.name
            return f"{array}[{text(at)}] {operator} {text(value)};"
        case ir.Do(value):
            return f"{text(value)};"
        case ir.Goto(label):
            return f"goto {label.name};"
        case ir.Return():
            return "return;"
        case ir.Comment(words):
            return f"/* {comment(words)} */"
    raise TypeError(statement)


def lines(block: ir.Block, depth: int) -> Iterator[str]:
    margin = INDENT * depth
    for statement in block:
        match statement:
            case ir.For(ir.Variable(name), start, stop, step, body):
                onward = f"{name}++" if step == 1 else f"{name} += {step}"
                yield f"{margin}for (int {name} = {start}; {name} < {stop}; {onward}) {{"
                yield from lines(body, depth + 1)
                yield f"{margin}}}"
            case ir.While(condition, at_least_once, body):
                yield f"{margin}do {{" if at_least_once else f"{margin}while ({text(condition)}) {{"
                yield from lines(body, depth + 1)
                yield f"{margin}}} while ({text(condition)});" if at_least_once else f"{margin}}}"
            case ir.If(condition, body, otherwise):
                yield f"{margin}if ({text(condition)}) {{"
                yield from lines(body, depth + 1)
                if otherwise:
                    yield f"{margin}}} else {{"
                    yield from lines(otherwise, depth + 1)
                yield f"{margin}}}"
            case ir.Label(name):
                yield f"{INDENT * (depth - 1)}{name}:"
            case _:
                yield margin + simple(statement)


def braced(parameters: str, statements: Iterable[str]) -> str:
    """Returns a function's parameters and body. The body first casts each unused parameter to void."""
    inside = "\n".join(statements)
    names = re.findall(r"(\w+)(?:,|$)", parameters)
    unused = "".join(f"{INDENT}(void){name};\n" for name in names if not re.search(rf"(?<![\w>]){name}\b", inside))
    return f"({parameters})\n{{\n{unused}{inside}\n}}\n"


def subroutine(printed: ir.Subroutine) -> str:
    parameters = ", ".join(map(pointer, printed.parameters))
    return f"/* {comment(printed.title)} */\nEML_STAGE void {printed.name}{braced(parameters, lines(printed.body, 1))}"


def routine(printed: ir.Routine) -> str:
    statements = list(lines(printed.body, 1))
    match printed.returned:
        case None:
            declared = f"void {printed.name}"
        case ir.AddressOf(ir.Buffer() as memory):
            declared = pointer(replace(memory, name=printed.name))
        case _:
            declared = f"int32_t {printed.name}"
    if printed.returned is not None:
        statements.append(f"{INDENT}return {text(printed.returned)};")
    return f"{printed.linkage} {declared}{braced(', '.join(printed.parameters), statements)}".lstrip()


def table(printed: ir.RomTable) -> str:
    place = "EML_LOW_ROM" if printed.for_kernel else "EML_ROM"
    if printed.aligned:
        place += " EML_ALIGNED"
    declaration = f"static const {c_type(printed.dtype)} {printed.name}[{printed.values.size}] {place}"
    return f"/* {comment(printed.holds)} */\n{declaration} = {{\n{literals(printed.values.tolist(), INDENT)}\n}};\n"
