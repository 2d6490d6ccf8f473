"""Infers one schema for a data set, where its files, each taken alone, suggest different ones.

A guess needs the parsed values, and the cells of all files do not fit in memory at once. So each file is read as it is
guessed, and all are read again only if the whole set decides otherwise.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from itertools import starmap

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import NAMELESS
from edge_ml.data.readers.paths import Found
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.takes import Contents, read_takes
from edge_ml.data.schema import Schema, assignment, shared
from edge_ml.errors import AmbiguousDatesError, InputError
from edge_ml.model.names import folded


def proved(tables: Iterable[Table], key: str) -> set[str]:
    """Returns the values of a schema's key that the tables show beyond doubt."""
    return {getattr(table.schema, key) for table in tables if key not in table.guessed} - {None}


def order_in_some_file(found: Found, reading: Reading) -> str | None:
    """Returns the order of day and month, if the files that can be read alone prove one."""
    tables = []
    for file in found.files:
        with suppress(InputError):
            tables += [take.table for take in read_takes(Found([file]), reading).takes]
    orders = proved(tables, "dates")
    return orders.pop() if len(orders) == 1 else None


def one_order_of_dates(tables: list[Table]) -> Schema:
    """A file that proves its order speaks for those that do not. Files that prove two orders keep their own."""
    used, sure = {table.schema.dates for table in tables} - {None}, proved(tables, "dates")
    if len(used) < 2 or len(sure) > 1:
        return Schema()
    likeliest = sure or used - {"dmy"}  # a file takes dmy with no evidence
    return Schema(dates=min(map(str, likeliest)))


def one_decimal_mark(tables: list[Table]) -> Schema:
    """Among files with one separator, those that prove their decimal mark speak for one that has only 1.042."""
    used, sure = {table.schema.decimal for table in tables}, proved(tables, "decimal")
    is_one_dialect = len({table.schema.separator for table in tables}) == 1
    return Schema(decimal=min(sure)) if is_one_dialect and len(used) > len(sure) == 1 else Schema()


def one_set_of_channels(tables: list[Table]) -> Schema:
    """A column that passes for a clock or a counter in some files is taken as most of them take it."""
    counts = Counter(folded(name) for table in tables for name in table.channels)
    disputed = {key for key, count in counts.items() if count < len(tables)}
    if not disputed or not all(disputed <= table.column_keys for table in tables):
        return Schema()
    # Where the files are evenly divided, a column with no name has nothing else to mark it as no channel.
    keys = {key for key, count in counts.items() if 2 * count + bool(NAMELESS.fullmatch(key)) > len(tables)}
    agreeing = [table for table in tables if set(map(folded, table.channels)) == keys]
    if not agreeing:
        return Schema()
    clock = shared([table.schema for table in agreeing])
    return Schema(channels=list(agreeing[0].channels), time=clock.time, time_unit=clock.time_unit)


def one_name_for_entities(tables: list[Table]) -> Schema:
    """Where each file has its own device's entities, such as sensor.washer_power, their last words are the channels."""
    if not all(table.held for table in tables) or len({frozenset(table.channels) for table in tables}) < 2:
        return Schema()
    words = [[re.split(r"[-_./ ]", folded(name))[-1] for name in table.channels] for table in tables]
    is_alike = all(sorted(each) == sorted(set(words[0])) for each in words)
    return Schema(channels=words[0]) if is_alike else Schema()


def infer(tables: list[Table]) -> Schema:
    """Returns the keys on which the tables differ, settled for them all."""
    rules = (one_order_of_dates, one_decimal_mark, one_set_of_channels, one_name_for_entities)
    return reduce(Schema.over, (rule(tables) for rule in rules))


def read_alike(found: Found, reading: Reading) -> Contents:
    """Reads each file under what they settle together."""
    try:
        contents = read_takes(found, reading)
        settled = infer([take.table for take in contents.takes])
    except AmbiguousDatesError:
        if reading.dates or len(found.files) == 1 or not (order := order_in_some_file(found, reading)):
            raise
        settled = Schema(dates=order)
    if reading.over(settled) == reading:
        return contents
    contents = read_alike(found, reading.over(settled))
    keys = ", ".join(starmap(assignment, settled.settled.items()))
    contents.decisions.insert(0, f"Taken alone, the files would be read differently. All are read with {keys}.")
    return contents
