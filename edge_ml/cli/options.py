"""Declares the arguments and options that several commands share."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Context, Option

from edge_ml.stages.options import RECORDS, flag_of, plain_type
from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS

DECLARED = {each.name: each for record in RECORDS for each in record.declared()}


def declared(name: str) -> Any:
    """Makes the command-line option that a record of `edge_ml.stages.options` declares."""
    each = DECLARED[name]
    default = f" [default: {each.default}]" if each.default else ""
    is_a_pair = plain_type(each) is bool and each.default is None
    flags = f"{flag_of(name)}/{flag_of('no_' + name)}" if is_a_pair else flag_of(name)
    return Option(flags, help=each.metadata["help"] + default, metavar=each.metadata["metavar"], show_default=False)


CHIP_NAMES = ", ".join([*CHIPS, *BOARDS])
RECORDINGS = "Recordings: files, folders or patterns."
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .edgeml file.", show_default=False)]
AnyModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .edgeml, .onnx or .tflite file.", show_default=False)]
Data = Annotated[list[Path], Argument(metavar="DATA", help=RECORDINGS, show_default=False)]
OptionalData = Annotated[list[Path] | None, Argument(metavar="DATA", help=RECORDINGS)]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Mhz = Annotated[
    float | None,
    Option(help="The chip's clock, at which the model is to keep up. [default: a board's, or a core's usual one]"),
]
Kind = Annotated[str, declared("model")]
Task = Annotated[str | None, declared("task")]
Window = Annotated[int | None, declared("window")]
Hop = Annotated[int | None, declared("hop")]
TimeLimit = Annotated[float | None, declared("time_limit")]
Normal = Annotated[str | None, declared("normal")]
FalseAlarms = Annotated[float | None, declared("false_alarms")]
Engine = Annotated[
    str, Option(help="native, numpy, onnx or tflite, with the same answers; auto picks the quickest that works.")
]
OwnChannels = Annotated[str | None, Option(help="For your own network: its channels in order, with commas.")]
OwnLabels = Annotated[str | None, Option(help="For your own network: its outputs' names in order, with commas.")]
OwnWindow = Annotated[int | None, Option(help="For your own network: samples in an example, if its shape is free.")]
Layout = Annotated[str | None, Option(help="channels-first or channels-last, if the network's shape does not tell.")]

Reading = dict[str, Any]
"""Holds what the user said about the recordings, as keywords for `edge_ml.data.Reading`."""
READING_TITLE = "Reading the recordings"
READING = {
    "schema": Annotated[
        Path | None,
        Option(metavar="FILE", help="All of these at once, as `inspect --write-schema` saves them."),
    ],
    "channels": Annotated[
        str | None,
        Option(help="The columns to read, with commas. [default: a model's channels, else all that are numeric]"),
    ],
    "states": Annotated[str | None, Option(help="Columns that hold states, such as modes or codes, with commas.")],
    "label": Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The column of labels or targets, or several with commas. [default: label or target]"
        ),
    ],
    "label_from": Annotated[
        str | None, Option(help="column, folder or file. [default: a column, else the names that tell files apart]")
    ],
    "label_pattern": Annotated[
        str | None, Option(metavar="REGEX", help="Its first group, found in a file's path, is the label.")
    ],
    "time": Annotated[
        str | None, Option(metavar="COLUMN", help="The column of times; with no header, ch1, ch2 and so on.")
    ],
    "subject": Annotated[str | None, Option(metavar="COLUMN", help="The column that names the person or machine.")],
    "subject_pattern": Annotated[
        str | None, Option(metavar="REGEX", help="Its first group, found in a file's path, is the person or machine.")
    ],
    "rows_are_windows": Annotated[
        bool | None, Option("--rows-are-windows", help="Each row holds a whole window, sample after sample.")
    ],
    "interleaved": Annotated[
        int | None,
        Option(metavar="N", min=1, help="For --rows-are-windows: how many channels take turns. [default: 1]"),
    ],
    "separator": Annotated[
        str | None, Option(help="Between a row's cells: tab, space or a character such as ';'. [default: found]")
    ],
    "decimal": Annotated[str | None, Option(help="The decimal mark, '.' or ','. [default: found]")],
    "rate": Annotated[float | None, Option(metavar="HZ", help="Resample to this rate; with no time column, the rate.")],
    "hold": Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="For a sensor that reports on change: the longest that a reading holds. 0 is for a sampled signal.",
        ),
    ],
    "time_unit": Annotated[str | None, Option(help="s, ms, us, ns, min, h or d, where the time column does not tell.")],
    "dates": Annotated[str | None, Option(help="dmy, mdy or ymd, where the dates do not tell their order.")],
    "missing": Annotated[
        str | None,
        Option(help="Where a number is missing: refuse, drop the row, or fill from its neighbours. [default: refuse]"),
    ],
    "missing_value": Annotated[
        str | None, Option(metavar="CODE", help="A number that means missing, such as -200, or several with commas.")
    ],
}


Access = dict[str, Any]
"""Holds what the user said about the broker, as keywords for `gateway.config.Access`."""
ACCESS = {
    "broker": Annotated[
        str | None,
        Option(metavar="URL", help="mqtt://HOST:PORT, or mqtts:// for TLS. [default: mqtt://localhost:1883]"),
    ],
    "protocol": Annotated[str | None, Option(help="MQTT 3.1.1 or 5. [default: 3.1.1]")],
    "username": Annotated[str | None, Option(help="Its password is in EDGE_ML_MQTT_PASSWORD, or in --password-file.")],
    "password_file": Annotated[Path | None, Option(metavar="FILE", help="Holds the password.")],
    "ca_file": Annotated[Path | None, Option(metavar="FILE", help="Trust this CA, and not the system's.")],
    "cert_file": Annotated[Path | None, Option(metavar="FILE", help="A client certificate.")],
    "key_file": Annotated[Path | None, Option(metavar="FILE", help="Its key.")],
}
Command = Callable[..., None]


def said(**options: Any) -> dict[str, Any]:
    """Returns the options that were given. Paths become absolute, so that a config file's folder cannot shift them."""
    return {key: str(v.absolute()) if isinstance(v, Path) else v for key, v in options.items() if v is not None}


def headed(title: str, annotation: Any) -> Any:
    """Returns the option's annotation, with the heading under which `--help` shows it."""
    kind, option = get_args(annotation)
    option = copy(option)
    option.rich_help_panel = title
    return Annotated[kind, option]


def adding(keyword: str, groups: dict[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """Gives a command groups of options, each under its title, and hands it those that the user gave as one dict."""
    offered = {name: headed(title, kind) for title, group in groups.items() for name, kind in group.items()}

    def decorate(command: Command) -> Command:
        shared = {name: kind for name, kind in offered.items() if name not in signature(command).parameters}

        @wraps(command)
        def run(**options: Any) -> None:
            given = said(**{name: options.pop(name) for name in shared})
            command(**options, **{keyword: given})

        own = [parameter for parameter in signature(command).parameters.values() if parameter.name != keyword]
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in shared.items()
        ]
        run.__signature__ = signature(command).replace(parameters=own + added)  # type: ignore[attr-defined]
        return run

    return decorate


reads = adding("reading", {READING_TITLE: READING})
connects = adding("access", {"The broker": ACCESS})


def given(context: Context, *others: str) -> dict[str, Any]:
    """Returns the command's own options that the user gave, as keywords for the Python API."""
    own = ("data", "output", "json", *others)
    return {key: value for key, value in context.params.items() if value is not None and key not in own}
