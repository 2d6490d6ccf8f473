"""Finds a detector's levels in recordings, as each machine's device would find them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data.windows import Examples
from edge_ml.ir import Ints, Outputs
from edge_ml.model import Interface
from edge_ml.model.hosting import alarms_of


def file_ranks(files: "pd.Series[Any]") -> Ints:
    """Ranks each window's file. Files that come sorted as text go by their numbers, so that b2 precedes b10."""
    codes, distinct = pd.factorize(files.astype(str), use_na_sentinel=False)
    names = list(map(str, distinct))
    if names != sorted(names):
        return np.zeros(len(files), np.int64)
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    return np.asarray(np.argsort(np.argsort(padded, kind="stable"))[codes])


def histories(examples: Examples) -> tuple[Ints, Ints]:
    """Returns an order of the windows in which each machine's follow in time, and each window's machine.

    A machine is a subject, and all windows with no subject are of one. Its recordings keep the files' order if most
    overlap in time, as they do when each has its own clock.
    """
    about = examples.about.reset_index(drop=True).assign(place=examples.places)
    about["machine"] = about["subject"].factorize()[0] + 1 if "subject" in about else 0
    about["rank"] = file_ranks(about["file"]) if "file" in about else 0
    about["began"] = 0.0
    if "t" in about:
        spans = about.groupby(["machine", "take"])["t"].agg(["min", "max"]).sort_values(["machine", "min"])
        overlaps = ~(spans["min"] > spans["max"].groupby("machine").shift(fill_value=-np.inf))
        began = spans["min"].mask(overlaps.groupby("machine").transform("mean") >= 0.5, 0)
        about["began"] = about.join(began, on=["machine", "take"])["min"]
    return about.sort_values(["began", "rank", "take", "place"]).index.to_numpy(), about["machine"].to_numpy(np.int64)


def alarms_over_time(model: Interface, examples: Examples, outputs: Outputs) -> Outputs:
    """Returns what the alarm gives for each window, from the model's outputs for them."""
    order, machines = histories(examples)
    found = alarms_of(model, {name: rows[order] for name, rows in outputs.items()}, machines[order])
    places = np.argsort(order)
    return {name: rows[places] for name, rows in found.items()}
