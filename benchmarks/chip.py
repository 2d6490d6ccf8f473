"""Flash, RAM, instructions and agreement on emulated chips, beside emlearn and m2cgen built in the same run.

pip install ".[bench]"; EDGE_ML_DATA=path/to/data python -m benchmarks.chip
"""

import logging
import os
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import edge_ml
from benchmarks.methods import digits
from edge_ml.data import examples_for
from edge_ml.ir import Graph
from edge_ml.ir.build import clamp
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.spectral import FftBands
from firmware_export.codegen.source import batch_source
from firmware_export.emulators.calls import ChipCall
from firmware_export.emulators.unicorn import ARGUMENTS, Emulator
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.verification import verify

CORES = [CHIPS["cortex-m0"], CHIPS["cortex-m4"]]
ESTIMATORS = {
    "digits forest": lambda: RandomForestClassifier(10, max_depth=8, random_state=0),
    "digits linear SVM": lambda: make_pipeline(StandardScaler(), LinearSVC(random_state=0)),
    "digits MLP": lambda: make_pipeline(StandardScaler(), MLPClassifier((32,), max_iter=1000, random_state=0)),
}
HAPT = {"model": "logistic", "features": "mean,min,max,haar", "window": 128, "hop": 64}
LIMITS = {  # flash; instructions on M0+ and on M4
    ("digits forest", "speed"): (21_000, 400, 300),
    ("digits forest", "size"): (7200, 1300, 1300),
    ("digits linear SVM", "speed"): (2200, 3800, 1400),
    ("digits MLP", "speed"): (4300, 12_800, 4300),
    ("128-point real FFT", "speed"): (2000, 11_000, 4000),
    ("hapt, samples to label", "speed"): (2000, 17_200, 9500),
}
MLP_CYCLES = 75_000
"""The limit for the digits MLP on the ATmega328P."""
STATED = {
    "digits MLP": "CMSIS-NN int8, as stated | 5,728 / 6,720 | | 19,308 / 6,889 | 99.3%",
    "128-point real FFT": "CMSIS-DSP q15, as stated | 37,672 / 35,676 | | 13,828 / 4,015 |",
    "hapt, samples to label": "CMSIS-DSP f32, as stated | 15,164 / 8,649 | | 1,825,254 / 52,749 | accuracy 0.921",
}
FFT = """
void fft(const int16_t *samples, int32_t *z)
{
    for (int i = 0; i < 64; i++) {
        z[fft_order[i]] = samples[2 * i];
        z[fft_order[i] + 1] = samples[2 * i + 1];
    }
    eml_fft(z, 64, fft_sines, 12);
    eml_unpair(z, 64, fft_sines, 12);
}
"""


class Row(NamedTuple):
    code: str
    flash: tuple[int, ...]
    ram: tuple[int, ...]
    instructions: tuple[int, ...]
    agreement: float


def ours(model, counts, optimize, agreement):
    reports = [verify(model, core, [counts], optimize=optimize) for core in CORES]
    assert not any(report.mismatches for report in reports)
    costs = (tuple(getattr(r, key) for r in reports) for key in ("flash_bytes", "ram_bytes", "instructions"))
    return Row(f"edge-ml, {optimize}", *costs, agreement)


def on_digits(work, optimize):
    X, unseen, y, _ = digits()
    with warnings.catch_warnings(action="ignore"):
        estimator = ESTIMATORS[work]().fit(X, y)
    model = edge_ml.from_sklearn(estimator, X)
    return ours(
        model, model.quantize(unseen)[:, None], optimize, (model.predict(unseen) == estimator.predict(unseen)).mean()
    )


def on_atmega():
    """The digits MLP's report."""
    X, unseen, y, _ = digits()
    with warnings.catch_warnings(action="ignore"):
        model = edge_ml.from_sklearn(ESTIMATORS["digits MLP"]().fit(X, y), X)
    report = verify(model, CHIPS["atmega328p"], [model.quantize(unseen[:20])[:, None]])
    assert not report.mismatches
    return report


def on_hapt(data):
    """Its last figure is the test accuracy."""
    model = edge_ml.train(data / "hapt" / "train.csv.gz", **HAPT)
    examples = examples_for(model, data / "hapt" / "test.csv.gz")
    accuracy = (
        examples.run(model.contract, model.graph.run)["prediction"][:, 0] == examples.labels(model.labels)[0]
    ).mean()
    return ours(model, np.concatenate(list(examples[::20].counts(model.contract))), "speed", accuracy)


def on_fft():
    """From 12-bit samples to the complex spectrum, with the generated tables and kernels. It must be NumPy's."""
    window, costs = Input(128, 1, 16)(), []
    samples = np.random.default_rng(0).integers(-2047, 2048, (1, 128), np.int16)
    bands = FftBands(128, 12, np.array([1, 65]))(clamp(window, -2047, 2047)).named("fft")
    source = batch_source(Graph(window, {"bands": bands}))
    for core in CORES:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch) / "fft.c").write_text(source + FFT)
            compiler = cross_compiler(core)
            chip = Emulator(core, link(compiler, compile_object(compiler, path, Path(scratch)), ["fft"]))
        instructions = chip.count([ChipCall("fft", samples.tobytes())])
        bins = np.frombuffer(chip.read(ARGUMENTS[1], 520), "<i4").reshape(-1, 2) @ [0.5, 0.5j]
        np.testing.assert_allclose(bins, np.fft.rfft(samples[0]), atol=20)
        costs.append((chip.image.flash_bytes, 256 + 520 + chip.peak_stack, instructions))
    return Row("edge-ml", *zip(*costs, strict=True), np.nan)


def measure(work, optimize, data):
    return on_digits(work, optimize) if work in ESTIMATORS else on_fft() if "FFT" in work else on_hapt(data)


def within(row, work, optimize):
    flash, *instructions = LIMITS[work, optimize]
    cheap = max(row.flash) <= flash and all(np.less_equal(row.instructions, instructions))
    return cheap and not row.agreement < (0.905 if "hapt" in work else 0.995)


def main():
    from benchmarks import peers

    logging.disable(logging.WARNING)
    X, unseen, y, _ = digits()
    print("| Work | Code | Flash, M0+ / M4 | RAM | Instructions | Agreement |\n|---|---|---|---|---|---|")
    passed = True
    for work in dict.fromkeys(work for work, _ in LIMITS):
        own = {
            optimize: measure(work, optimize, Path(os.environ["EDGE_ML_DATA"]))
            for name, optimize in LIMITS
            if name == work
        }
        passed &= all(within(row, work, optimize) for optimize, row in own.items())
        theirs = peers.measure(ESTIMATORS[work]().fit(X, y), X, y, unseen) if work in ESTIMATORS else []
        for number, row in enumerate([*own.values(), *theirs]):
            costs = " | ".join(
                " / ".join(f"{figure:,}" for figure in cost) for cost in (row.flash, row.ram, row.instructions)
            )
            code = f"**{row.code}**" if number < len(own) else row.code
            last = f"accuracy {row.agreement:.3f}" if "hapt" in work else f"{row.agreement:.1%}".replace("nan%", "")
            print(f"| {work * (not number)} | {code} | {costs} | {last} |", flush=True)
        if work in STATED:
            print(f"| | {STATED[work]} |")
    avr = on_atmega()
    passed &= avr.instructions <= MLP_CYCLES
    print(f"\ndigits MLP, atmega328p: {avr.flash_bytes:,} bytes, {avr.instructions:,} cycles ({avr.compiler})")
    print(f"\n{cross_compiler(CORES[0]).name} -O2. The limits {'hold' if passed else 'do NOT hold'}.")
    return passed


if __name__ == "__main__":
    raise SystemExit(not main())
