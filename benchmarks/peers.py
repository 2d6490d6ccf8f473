"""emlearn's and m2cgen's C for a fitted classifier, built and measured on the same emulated chips as ours.

A pipeline's scaler runs on the host, so no row pays for it. Needs the [bench] extra and arm-none-eabi-gcc with newlib.
"""

import re
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import emlearn
import m2cgen
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from firmware_export.emulators.calls import ChipCall
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets.chips import chip_named
from firmware_export.targets.compiler import Compiler, cross_compiler
from firmware_export.targets.image import link
from firmware_export.verify.cost import mean_cost

NEWLIB_NANO = ("-nostdlib", "-lm", "-lc_nano", "-lgcc")
INTEGER_FORESTS = (
    ("inline", "int16", 0),
    ("inline", "uint8", 0),
    ("loadable", "int16", 0),
    ("inline", "uint8", 4),
    ("loadable", "int16", 4),
)
"""emlearn's method, input type and bits for a leaf's vote, where 0 is a hard vote. Loadable trees take only int16."""
EMLEARN_ENTRY = "int classify(const void *x) {{ return model_predict(x, {features}); }}"
M2CGEN_ENTRY = """
int classify(double *x)
{{
    double scores[{classes}];
    int best = 0;
    score(x, scores);
    for (int i = 1; i < {classes}; i++) {{
        best = scores[i] > scores[best] ? i : best;
    }}
    return best;
}}
"""


@dataclass(frozen=True)
class Row:
    """Each pair is for the Cortex-M0+, then the Cortex-M4F."""

    code: str
    flash: tuple[int, int]
    ram: tuple[int, int]
    """Statics, the input and the peak stack."""
    instructions: tuple[int, int]
    agreement: float
    """With scikit-learn, on the chip where it is lower."""


def emlearn_source(estimator, **settings):
    converted = emlearn.convert(estimator, **settings)
    return converted.save(name="model") + EMLEARN_ENTRY.format(features=estimator.n_features_in_)


def emlearn_forests(forest, X_train, y_train, X_test):
    """emlearn truncates integer thresholds, so for integers the forest is fitted again on inputs that fill the type."""
    for method, dtype, leaf_bits in INTEGER_FORESTS:
        top = np.iinfo(dtype).max
        gain = top // np.ptp(X_train) or top / np.ptp(X_train)
        train, test = (((X - X_train.min()) * gain).round().clip(0, top).astype(dtype) for X in (X_train, X_test))
        source = emlearn_source(
            clone(forest).fit(train, y_train), method=method, dtype=f"{dtype}_t", leaf_bits=leaf_bits
        )
        yield f"emlearn {method}, refitted on {dtype}" + ", soft votes" * bool(leaf_bits), source, test
    yield "emlearn float, soft votes", emlearn_source(forest, dtype="float", leaf_bits=8), X_test.astype("<f4")


def m2cgen_sources(estimator, X_test):
    source = m2cgen.export_to_c(estimator) + M2CGEN_ENTRY.format(classes=len(estimator.classes_))
    yield "m2cgen", source, X_test.astype("<f8")
    single = re.sub(r"\b\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)", r"\g<0>f", source.replace("double", "float"))
    yield "m2cgen, edited to float", single, X_test.astype("<f4")


def candidates(estimator, X_train, y_train, X_test):
    """For each setting: its name, C that defines `classify`, and the inputs that it takes."""
    if isinstance(estimator, MLPClassifier):
        # Only loadable float networks build in emlearn 0.23.2, and m2cgen has no MLP.
        yield "emlearn", emlearn_source(estimator), X_test.astype("<f4")
        return
    if isinstance(estimator, RandomForestClassifier):
        yield from emlearn_forests(estimator, X_train, y_train, X_test)
    yield from m2cgen_sources(estimator, X_test)


def on_chip(chip, source, inputs, expected):
    """Flash, RAM, instructions and agreement."""
    compiler = Compiler(cross_compiler(chip).command, NEWLIB_NANO)
    Path("peer.c").write_text(source)
    # Hosted GNU C, unlike ours: the peers gain from built-in memcpy and from fused multiply-adds.
    compiler.run("-O2", "-ffunction-sections", "-fdata-sections", "-I", emlearn.includedir, "-c", "peer.c")
    image = link(compiler, Path("peer.o"), ["classify"])
    emulator, answers = Emulator(chip, image), []
    for example in inputs:
        emulator.write(0, example.tobytes())
        answers.append(emulator.call("classify"))
    ram = image.static_bytes + inputs[0].nbytes + emulator.peak_stack
    instructions = mean_cost(emulator, lambda row: ChipCall("classify", row.tobytes()), inputs).instructions
    return image.flash_bytes, ram, instructions, np.mean(answers == expected)


def measure(estimator, X_train, y_train, X_test) -> list[Row]:
    """For a forest, a linear model or an MLP with three classes or more, fitted on X_train, alone or after a scaler."""
    expected, rows = np.searchsorted(estimator.classes_, estimator.predict(X_test)), []
    if isinstance(estimator, Pipeline):
        estimator, X_train, X_test = estimator[-1], *map(estimator[:-1].transform, (X_train, X_test))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):  # emlearn builds in the current folder
        for code, source, inputs in candidates(estimator, X_train, y_train, X_test):
            figures = [on_chip(chip_named(name), source, inputs, expected) for name in ("cortex-m0", "cortex-m4")]
            flash, ram, instructions, agreement = zip(*figures, strict=True)
            rows.append(Row(code, flash, ram, instructions, float(min(agreement))))
    return rows
