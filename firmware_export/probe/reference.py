"""This module computes the integers that a board must answer, in the order in which probe.c.j2 sends them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Outputs
from edge_ml.model import Model
from edge_ml.model.guard import OUT_OF_RANGE
from firmware_export.codegen.entries import from_tensor, output_tensor
from firmware_export.codegen.levels import alarm_type
from firmware_export.probe.files import ALARM_FIELDS
from firmware_export.probe.protocol import Hello
from firmware_export.verify.checks import RESULT_FIELDS
from firmware_export.verify.level import stepped
from firmware_export.verify.stream import events_of


def alarms_of(model: Model, outputs: Outputs) -> Outputs:
    """Returns the level and the fields of NAME_alarm_t after each window, from a new alarm."""
    steps = [np.zeros(1, alarm_type(model))]
    for at in range(len(outputs["prediction"])):
        steps.append(stepped(model, steps[-1].tobytes(), {name: rows[[at]] for name, rows in outputs.items()}))
    alarms = np.concatenate(steps[1:])
    fields = {f"alarm.{name}": alarms[name].reshape(len(alarms), -1) for name in (*ALARM_FIELDS, "words")}
    return {"level": fields["alarm.level"]} | fields


def right_answers(model: Model, windows: NDArray[Any], hello: Hello) -> Outputs:
    """Returns each part of an answer by its name, with a row for each of one recording's windows."""
    graph, tensor, more = model.graph, output_tensor(model), {}
    if not hello.streams and tensor and (ending := from_tensor(model)):
        outputs = graph.giving({**graph.outputs, "tensor": tensor}).run_anew(windows)
        more["tensor"] = outputs["tensor"].astype(np.int8).astype(np.int64)
        outputs = ending.run(outputs["tensor"].astype(np.int8)) | {OUT_OF_RANGE: outputs[OUT_OF_RANGE]}
    else:
        outputs = graph.run_anew(windows)
    if hello.streams and model.gives_events:
        more["event"] = events_of(model, windows, outputs)[:, None]
    if hello.levels:
        more |= alarms_of(model, outputs)
    result = {f"result.{name}": outputs[name] for name in RESULT_FIELDS if hello.results and name in outputs}
    return {"prediction": outputs["prediction"]} | result | more
