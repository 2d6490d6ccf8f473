"""A file of any format becomes a model in the same steps, whatever its arithmetic and its head."""

import logging
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_ml.data import Reading, Source, read_recordings
from edge_ml.data.clips import clip_length, in_mono
from edge_ml.data.facts import reading_facts
from edge_ml.model import Label, Model
from edge_ml.model.normal import Normal
from edge_ml.networks.file import NetworkFile
from edge_ml.networks.formats import read_file
from edge_ml.networks.importing.calibration import cheapest_model
from edge_ml.networks.importing.estimators import holds_estimator, import_estimator
from edge_ml.networks.importing.events import with_events
from edge_ml.networks.importing.float_original import FloatOriginal
from edge_ml.networks.importing.front_end import FrontEnd
from edge_ml.networks.importing.int8_original import Int8Original
from edge_ml.networks.importing.options import ImportOptions, Numbers
from edge_ml.networks.importing.predictor import Predictor
from edge_ml.networks.importing.wake_word import import_wake_word, is_manifest

if TYPE_CHECKING:
    from edge_ml.networks.importing.detector import AutoencoderDetector

log = logging.getLogger(__name__)


def head_of(original: Int8Original | FloatOriginal, options: ImportOptions) -> "AutoencoderDetector | Predictor":
    if not options.detects:
        return Predictor.of(original, options)
    from edge_ml.networks.importing.detector import AutoencoderDetector  # it loads scikit-learn, which is slow

    return AutoencoderDetector.of(original, options)


def import_file(file: NetworkFile, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    if options.window is None:
        options = replace(options, window=file.window)
    original = (Int8Original if file.is_int8 else FloatOriginal).of(file, data, options, reading)
    head = head_of(original, options)
    if isinstance(original, Int8Original):
        x, y = original.lowered
        model = head.model(original.contract, x, *y)
    else:
        model = cheapest_model(original, head)
        model = replace(model, facts=model.facts | {"runtime": file.runtime})
    if not (examples := original.examples):
        return model
    if file.is_int8 and not options.detects:
        for note in examples.notes + examples.out_of_range(model, examples.outputs(model)["out_of_range"]).notes:
            log.warning("%s", note)
    return replace(model, facts=model.facts | reading_facts(examples.recordings, reading))


def import_with_front_end(file: NetworkFile, data: Source | None, options: ImportOptions, reading: Reading) -> Model:
    recordings = None if data is None else read_recordings(data, reading=reading)
    if recordings and not reading.channels:
        recordings = in_mono(recordings)
    front_end = FrontEnd.of(file, recordings, options, reading, is_streamed=bool(file.states))
    layout = front_end.layout
    frames = front_end.heard(recordings) if recordings else None
    of_frames = replace(options, window=layout.window, hop=layout.window)
    model = front_end.before(import_file(file, frames, of_frames, Reading(channels=layout.names)))
    if not recordings:
        return model
    facts = model.facts | reading_facts(recordings, reading)
    if clip_length(recordings) and not (front_end.is_streamed or options.events):
        facts["clips"] = True
    return replace(model, facts=facts)


def from_network(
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
    features: str | None = None,
    events: bool = False,
    background: Label | None = None,
    false_per_hour: float | None = None,
    **reading: Any,
) -> Model:
    """Imports a network of any format, or an ESPHome wake word's manifest, with the options of `edge-ml import`.

    An int8 network needs no data. For any other, the model's `facts` say how well it agrees.
    """
    given = locals()
    options = ImportOptions(**{each.name: given[each.name] for each in fields(ImportOptions)})
    path, how = Path(path), Reading(**reading)
    if is_manifest(path):
        model = import_wake_word(path, options, how)
        if data is not None and not events:
            log.warning("A wake word needs no DATA. With --events, its cutoff is tuned on it.")
    elif holds_estimator(path):
        model = import_estimator(path, data, replace(options, events=False, background=None, false_per_hour=None), how)
        model = replace(model, facts=model.facts | {"runtime": "onnxruntime"})
    elif features is None:
        model = import_file(read_file(path, window), data, options, how)
    else:
        model = import_with_front_end(read_file(path), data, options, how)
    return with_events(model, data, options, how) if events else model


from_onnx = from_tflite = from_network
