"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from firmware_export.targets.boards import BOARDS
from firmware_export.targets.chips import CHIPS

CHIP_NAMES = ", ".join([*CHIPS, *BOARDS])
RECORDINGS = "Recordings: files, folders or patterns."
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .edgeml file.", show_default=False)]
AnyModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .edgeml, .onnx or .tflite file.", show_default=False)]
Data = Annotated[list[Path], Argument(metavar="DATA", help=RECORDINGS, show_default=False)]
OptionalData = Annotated[list[Path] | None, Argument(metavar="DATA", help=RECORDINGS)]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Kind = Annotated[
    str,
    Option(
        "--model",
        metavar="KIND",
        help="auto, linear, ridge, logistic, lda, blend, linear-svm, svm, knn, naive-bayes, tree, forest, boosting, "
        "mlp or cnn; for clusters kmeans, hierarchical, dbscan or som; "
        "for anomalies mahalanobis, pca-residual, kmeans or forest.",
    ),
]
Mhz = Annotated[
    float | None,
    Option(help="The chip's clock, at which the model is to keep up. [default: a board's, or a core's usual one]"),
]
TimeLimit = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="For --model auto: start no more candidates after this time. The preferred one is always finished. "
        "[default: none, so that the model does not depend on the machine's speed]",
    ),
]
Task = Annotated[
    str | None, Option(help="classify, regress, multilabel, cluster or anomaly. [default: by the kind and the labels]")
]
Normal = Annotated[
    str | None, Option(metavar="LABEL", help="For a detector: the labels that mean normal, with commas.")
]
FalseAlarms = Annotated[
    float | None, Option(help="anomaly: the wanted share of normal examples that raise an alarm. [default: 0.01]")
]
Window = Annotated[int | None, Option(help="Samples in an example; 1 is one row. [default: near 2 s]")]
Hop = Annotated[int | None, Option(help="Samples from one window to the next. [default: half a window]")]
Engine = Annotated[
    str, Option(help="native, numpy, onnx or tflite, with the same answers; auto is native if there is a C compiler.")
]
OwnChannels = Annotated[str | None, Option(help="For your own network: its channels in order, with commas.")]
OwnLabels = Annotated[str | None, Option(help="For your own network: its outputs' names in order, with commas.")]
OwnWindow = Annotated[int | None, Option(help="For your own network: samples in an example, if its shape is free.")]
Layout = Annotated[str | None, Option(help="channels-first or channels-last, if the network's shape does not tell.")]

Reading = dict[str, Any]
"""What the user said about the recordings, as keywords for `edge_ml.data.Reading`."""
READING = {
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
    "rows_are_windows": Annotated[
        bool | None, Option("--rows-are-windows", help="Each row holds a whole window, sample after sample.")
    ],
    "interleaved": Annotated[
        int | None,
        Option(metavar="N", min=1, help="For --rows-are-windows: how many channels take turns. [default: 1]"),
    ],
    "rate": Annotated[float | None, Option(metavar="HZ", help="Resample to this rate; with no time column, the rate.")],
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
"""What the user said about the broker, as keywords for `gateway.config.Access`."""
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


def adding(keyword: str, shared: dict[str, Any]) -> Callable[[Command], Command]:
    """Gives a command the shared options, and hands it those that the user gave as one dict."""

    def decorate(command: Command) -> Command:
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


reads = adding("reading", READING)
connects = adding("access", ACCESS)


def given(context: Context, *others: str) -> dict[str, Any]:
    """The command's own options that the user gave, as keywords for the Python API."""
    own = ("data", "output", "json", *READING, *others)
    return {key: value for key, value in context.params.items() if value is not None and key not in own}
