"""A file of any format becomes a model in the same steps, whatever its arithmetic and its head."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge_ml.data import Reading, Source
from edge_ml.model import Label, Model
from edge_ml.model.normal import Normal
from edge_ml.networks.ends import with_one_input
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.importing.calibration import cheapest_model
from edge_ml.networks.importing.detector import AutoencoderDetector
from edge_ml.networks.importing.float_original import FloatOriginal
from edge_ml.networks.importing.int8_original import Int8Original
from edge_ml.networks.importing.options import ImportOptions, Numbers
from edge_ml.networks.importing.predictor import Predictor
from edge_ml.training.trainer import reading_facts

log = logging.getLogger(__name__)


def import_file(file: NetworkFile, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    if options.window is None:
        options = replace(options, window=file.window)
    original = (Int8Original if file.is_int8 else FloatOriginal).of(file, data, options, reading)
    head = (AutoencoderDetector if options.detects else Predictor).of(original, options)
    if isinstance(original, Int8Original):
        model = head.model(original.contract, *original.lowered)
    else:
        model = cheapest_model(original, head)
    if not (examples := original.examples):
        return model
    if file.is_int8 and not options.detects:
        for note in examples.notes + examples.out_of_range(model, examples.outputs(model)["out_of_range"]).notes:
            log.warning("%s", note)
    return replace(model, facts=model.facts | reading_facts(examples.recordings, reading))


def from_onnx(
    path: str | os.PathLike[str],
    data: Source | None,
    *,
    task: str | None = None,
    labels: str | Sequence[Label] | None = None,
    window: int | None = None,
    hop: int | None = None,
    layout: str | None = None,
    input_mean: Numbers = None,
    input_std: Numbers = None,
    standardize: bool = False,
    normal: Normal = None,
    false_alarms: float | None = None,
    **reading: Any,
) -> Model:
    """Imports an ONNX network, with the options of `edge-ml import`. The model's `facts` say how well it agrees."""
    from edge_ml.networks.onnx.file import read_onnx  # each format needs packages of its own

    options = ImportOptions(task, labels, window, hop, layout, input_mean, input_std, standardize, normal, false_alarms)
    return import_file(with_one_input(read_onnx(Path(path)), window), data, options, Reading(**reading))


def from_tflite(
    path: str | os.PathLike[str],
    data: Source | None = None,
    *,
    task: str | None = None,
    labels: str | Sequence[Label] | None = None,
    window: int | None = None,
    hop: int | None = None,
    layout: str | None = None,
    input_mean: Numbers = None,
    input_std: Numbers = None,
    standardize: bool = False,
    normal: Normal = None,
    false_alarms: float | None = None,
    **reading: Any,
) -> Model:
    """Imports a TFLite network, with the options of `edge-ml import`. An int8 network needs no data."""
    from edge_ml.networks.tflite.file import read_tflite

    options = ImportOptions(task, labels, window, hop, layout, input_mean, input_std, standardize, normal, false_alarms)
    return import_file(with_one_input(read_tflite(Path(path)), window), data, options, Reading(**reading))
